package rest

import (
	"io"
	"net/http"
	"time"
)

// hangUpLimit is how long a caller whose upload was refused has to notice.
const hangUpLimit = 5 * time.Second

// refuseStream is fail for a request whose body may still be arriving. Closing the
// connection on that would reset it, and the caller would never learn the cause.
func (s *server) refuseStream(w http.ResponseWriter, r *http.Request, err error) {
	conn := http.NewResponseController(w)
	if r.ContentLength == 0 || conn.EnableFullDuplex() != nil {
		s.fail(w, r, err)
		return
	}
	w.Header().Set("Connection", "close")
	s.fail(w, r, err)
	if conn.Flush() == nil && conn.SetReadDeadline(time.Now().Add(hangUpLimit)) == nil {
		_, _ = io.Copy(io.Discard, r.Body)
	}
}
