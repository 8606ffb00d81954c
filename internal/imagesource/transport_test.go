package imagesource

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"
)

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func TestPlainHTTPNeedsLoopbackOrConsent(t *testing.T) {
	answer := transportFunc(func(*http.Request) (*http.Response, error) { return &http.Response{Body: http.NoBody}, nil })
	for url, allowed := range map[string]bool{
		"https://registry.test": true, "http://127.0.0.1:5000": true, "http://[::1]:5000": true, "http://localhost": true,
		"http://registry.test": false, "http://10.0.0.1:5000": false, "http://localhost.test": false,
	} {
		for _, consent := range []bool{false, true} {
			resp, err := guardedTransport{answer, consent}.RoundTrip(httptest.NewRequest(http.MethodGet, url, nil))
			if err == nil {
				_ = resp.Body.Close()
			}
			if (err == nil) != (allowed || consent) {
				t.Errorf("%s, consent %v: %v", url, consent, err)
			}
		}
	}
}

func TestASilentRegistryIsGivenUpButASlowReaderIsNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		twoBytes := transportFunc(func(req *http.Request) (*http.Response, error) {
			r, w := io.Pipe()
			context.AfterFunc(req.Context(), func() { w.CloseWithError(context.Cause(req.Context())) })
			go func() { _, _ = w.Write([]byte("ab")) }()
			return &http.Response{Body: r}, nil
		})
		resp, err := guardedTransport{next: twoBytes}.RoundTrip(httptest.NewRequest(http.MethodGet, "https://registry.test", nil))
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		for range 2 {
			time.Sleep(2 * stallLimit)
			if _, err := resp.Body.Read(make([]byte, 1)); err != nil {
				t.Fatal(err)
			}
		}
		start := time.Now()
		if _, err := resp.Body.Read(make([]byte, 1)); !errors.Is(err, errStalled) || time.Since(start) != stallLimit {
			t.Errorf("got %v after %s", err, time.Since(start))
		}
	})
}
