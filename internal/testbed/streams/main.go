// Command streams is what tests of protocols run in a sandbox, beside the app: a real
// gRPC server on port 9090, and on port 8081
//
//	/socket   a WebSocket that sends back each message
//	/events   server-sent events, of which each POST to /emit sends one
//	/garbage  bytes that are not HTTP
//	/endless  a header that never ends
//	/silent   nothing
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"

	"github.com/coder/websocket"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"
)

func main() {
	listener, err := net.Listen("tcp", ":9090")
	if err != nil {
		log.Fatal(err)
	}
	server := grpc.NewServer()
	pb.RegisterTestServiceServer(server, service{})
	reflection.Register(server)
	go func() { log.Fatal(server.Serve(listener)) }()

	emitted := make(chan []byte)
	http.HandleFunc("/socket", socket)
	http.HandleFunc("/emit", func(_ http.ResponseWriter, r *http.Request) {
		event, _ := io.ReadAll(r.Body)
		emitted <- event
	})
	http.HandleFunc("/events", func(w http.ResponseWriter, r *http.Request) { events(w, r, emitted) })
	http.HandleFunc("/garbage", raw("\x00\xff not HTTP\r\n\r\n", ""))
	http.HandleFunc("/endless", raw("HTTP/1.1 200 OK\r\n", fmt.Sprintf("More: %04000d\r\n", 0)))
	http.HandleFunc("/silent", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	log.Fatal(http.ListenAndServe(":8081", nil))
}

func socket(w http.ResponseWriter, r *http.Request) {
	conn, err := websocket.Accept(w, r, nil)
	if err != nil {
		return
	}
	defer conn.CloseNow() //nolint:errcheck // The peer has gone.
	for {
		kind, message, err := conn.Read(context.Background())
		if err != nil || conn.Write(context.Background(), kind, message) != nil {
			return
		}
	}
}

// events ends at an empty one.
func events(w http.ResponseWriter, r *http.Request, emitted <-chan []byte) {
	w.Header().Set("Content-Type", "text/event-stream")
	for http.NewResponseController(w).Flush() == nil {
		select {
		case event := <-emitted:
			if len(event) == 0 {
				return
			}
			fmt.Fprintf(w, "data: %s\n\n", event)
		case <-r.Context().Done():
			return
		}
	}
}

// raw writes first, and then any repeated for as long as it is read.
func raw(first, repeated string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		conn, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer conn.Close()
		for _, err = io.WriteString(conn, first); err == nil && repeated != ""; {
			_, err = io.WriteString(conn, repeated)
		}
	}
}

// service sends back each payload, or ends with the status that is asked for.
type service struct {
	pb.UnimplementedTestServiceServer
}

func asked(s *pb.EchoStatus) error { return status.Error(codes.Code(s.GetCode()), s.GetMessage()) }

func (service) UnaryCall(_ context.Context, request *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	return &pb.SimpleResponse{Payload: request.GetPayload()}, asked(request.GetResponseStatus())
}

func (service) FullDuplexCall(stream pb.TestService_FullDuplexCallServer) error {
	for {
		request, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = asked(request.GetResponseStatus())
		}
		if err == nil {
			err = stream.Send(&pb.StreamingOutputCallResponse{Payload: request.GetPayload()})
		}
		if err != nil {
			return err
		}
	}
}
