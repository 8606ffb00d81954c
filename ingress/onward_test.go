package ingress

import (
	"net/http"
	"net/http/httptest"
	"testing"
)

// A router sends a misdirected request again, so an app must not be able to say that it was.
func TestAnAppCannotPassForAMisdirectedNode(t *testing.T) {
	r := newRig(t, func(w http.ResponseWriter, _ *http.Request) { Misdirected(w) }).behindRelay((*httptest.Server).Start)
	got := r.send("POST / HTTP/1.1\nHost: " + privateHost + "\nRouse-Token: " + token + "\n\n").head()
	if got.want(http.StatusMisdirectedRequest, ""); got.Header[RelayHeader] != nil {
		t.Errorf("got %v", got.Header)
	}
}

func TestANodeKeepsTheCookieOfAnyDomainFromARawConnection(t *testing.T) {
	for host, refused := range map[string]bool{"shop.example.test:5432": true, "80-a.localhost": true, "localhost:5432": false, "10.0.0.5:5432": false} {
		head := "GET / HTTP/1.1\r\nHost: " + host + "\r\nCookie: " + plainCookie + "=x\r\n\r\n"
		if err := NewClusterCookieGuard().Check([]byte(head)); (err != nil) != refused {
			t.Errorf("%s gave %v", host, err)
		}
	}
}
