package testbed

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"

	"github.com/rouse-vm/rouse/api"
)

// App asks for a small sandbox that runs the test app with these flags, on a public port.
func App(flags ...string) api.CreateRequest {
	return api.CreateRequest{Settings: api.Settings{
		Image: AppImage, Command: append([]string{"/bin/app"}, flags...), Memory: 128 * api.MiB,
		Ports: []api.Port{{Port: AppPort, Public: true}},
	}}
}

// Await takes what a call of Client returned, and waits for that operation to succeed.
func (s *Server) Await(op api.Operation, err error) (api.Operation, error) {
	if err != nil {
		return op, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), Limit)
	defer cancel()
	if op, err = s.Client.Wait(ctx, op); err == nil && op.Error != nil {
		err = op.Error
	}
	return op, err
}

// Reply is a response, read to its end.
type Reply struct {
	Status          int
	Header, Trailer http.Header
	Body            string
}

// Do sends a request to the router.
func (s *Server) Do(request *http.Request) (Reply, error) {
	response, err := s.HTTP.Do(request)
	if err != nil {
		return Reply{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return Reply{response.StatusCode, response.Header, response.Trailer, string(body)}, err
}

// Done is Await for a test: t.Done(t.Client.Fork(...)).
func (t *T) Done(op api.Operation, err error) api.Operation {
	t.tb.Helper()
	op, err = t.Await(op, err)
	t.Check(err)
	return op
}

// NeedApp imports the app's image, unless it is there.
func (t *T) NeedApp() {
	t.tb.Helper()
	images, err := t.Client.Images(t.tb.Context())
	t.Check(err)
	if !slices.ContainsFunc(images, func(image api.Image) bool { return image.Name == AppImage }) {
		t.Check(t.ImportApp(t.tb.Context()))
	}
}

// Create makes a sandbox that is removed when the test ends, and waits until it runs.
func (t *T) Create(request api.CreateRequest) api.Sandbox {
	t.tb.Helper()
	if request.Image == AppImage {
		t.NeedApp()
	}
	op, err := t.Client.Create(t.tb.Context(), request, "")
	t.Check(err)
	t.RemoveLater(op.SandboxID)
	return t.Sandbox(t.Done(op, nil).SandboxID)
}

// RemoveLater removes a sandbox when the test ends, if it is still there.
func (t *T) RemoveLater(ref string) {
	t.tb.Cleanup(func() {
		if t.Server != shared.server {
			return // it goes with the server
		}
		err := Poll(context.Background(), func() (bool, error) {
			_, err := t.Await(t.Client.Remove(context.Background(), ref, ""))
			switch api.CodeOf(err) {
			case api.CodeOperationInFlight:
				return false, nil
			case api.CodeNotFound, api.CodeRemoved:
				return true, nil
			default:
				return true, err
			}
		})
		if err != nil {
			t.tb.Errorf("removing %s: %v", ref, err)
		}
	})
}

// Sandbox reads a sandbox.
func (t *T) Sandbox(ref string) api.Sandbox {
	t.tb.Helper()
	sandbox, err := t.Client.Get(t.tb.Context(), ref)
	t.Check(err)
	return sandbox
}

// AwaitStatus waits until a sandbox has a status and no operation in flight.
func (t *T) AwaitStatus(ref string, status api.Status) (sandbox api.Sandbox) {
	t.tb.Helper()
	t.Eventually(fmt.Sprintf("%s is %s", ref, status), func() bool {
		sandbox = t.Sandbox(ref)
		return sandbox.Status == status && sandbox.OperationID == ""
	})
	return sandbox
}

// Park parks a sandbox with its memory.
func (t *T) Park(ref string) {
	t.tb.Helper()
	t.Done(t.Client.Park(t.tb.Context(), ref, api.ParkRequest{}, ""))
}

// ParkCold parks a sandbox without its memory.
func (t *T) ParkCold(ref string) {
	t.tb.Helper()
	t.Done(t.Client.Park(t.tb.Context(), ref, api.ParkRequest{NoMemory: true}, ""))
}

// Request returns a request for a path on a sandbox's AppPort, with no token.
func (t *T) Request(method, ref, path string, body io.Reader) *http.Request {
	t.tb.Helper()
	request, err := http.NewRequestWithContext(t.tb.Context(), method, t.URL(ref, AppPort)+path, body)
	t.Check(err)
	return request
}

// Send sends a request to the router. Any status will do.
func (t *T) Send(request *http.Request) Reply {
	t.tb.Helper()
	reply, err := t.Do(request)
	t.Check(err)
	return reply
}

// Get gets a path from a sandbox's AppPort, with the token. The status must be 200.
func (t *T) Get(ref, path string) Reply {
	t.tb.Helper()
	request := t.Request(http.MethodGet, ref, path, nil)
	request.Header.Set("Rouse-Token", t.Token)
	reply := t.Send(request)
	if reply.Status != http.StatusOK {
		t.tb.Fatalf("GET %s of %s: %d %s", path, ref, reply.Status, reply.Body)
	}
	return reply
}
