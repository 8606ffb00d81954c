package ingress

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestAGetOverHTTP3IsChunkedOnlyIfItHasABody(t *testing.T) {
	for _, body := range []string{"", "query"} {
		r := httptest.NewRequest(http.MethodGet, "/", strings.NewReader(body))
		r.ProtoMajor, r.ContentLength = 3, -1
		out, err := newRequest(r)
		check(t, err)
		if got, _ := io.ReadAll(out.Body); out.streamed != (body != "") || string(got) != body {
			t.Errorf("%q became %q, and streamed is %v", body, got, out.streamed)
		}
	}
}
