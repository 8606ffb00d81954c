package ingress

import (
	"cmp"
	_ "embed"
	"encoding/json"
	"html/template"
	"net/http"
	"strings"

	"github.com/rouse-vm/rouse/api"
)

// retryAfter is the seconds that a caller is asked to wait after a 503.
const retryAfter = "2"

//go:embed page.html
var pageSource string

var page = template.Must(template.New("page").Parse(pageSource))

// headlines say what happened to someone who was only sent a link.
var headlines = map[api.Code]string{
	api.CodeUnauthorized:     "This page is private",
	api.CodeForbidden:        "This page cannot be opened that way",
	api.CodeFeatureOff:       "Previews are turned off",
	api.CodeNotFound:         "Nothing is served at this address",
	api.CodeRemoved:          "This sandbox was removed",
	api.CodeParked:           "This sandbox is parked",
	api.CodeSecretsStale:     "This sandbox needs its new secrets",
	api.CodeBootFailed:       "This sandbox could not start",
	api.CodePortNotListening: "The app is not listening",
	api.CodePortNotReady:     "The app is not ready yet",
	api.CodeGuestError:       "The app did not answer properly",
	api.CodeWorkspaceFull:    "There is no room to wake this sandbox",
	api.CodeTooManyHeld:      "Too many requests are waiting",
	api.CodeUnavailable:      "This sandbox is not available now",
	api.CodeTimeout:          "This sandbox took too long",
}

// writeProblem answers a browser with a page, and a program with problem JSON.
func writeProblem(w http.ResponseWriter, r *http.Request, problem *api.Error) {
	header := w.Header()
	header.Set("X-Content-Type-Options", "nosniff")
	// A 404 or 410 is cached by default, and the name may be in use a moment later.
	header.Set("Cache-Control", "no-store")
	status := problem.Code.HTTPStatus()
	switch status {
	case http.StatusUnauthorized:
		header.Set("WWW-Authenticate", TokenHeader)
	case http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		header.Set("Retry-After", retryAfter)
	}
	if wantsPage(r) {
		header.Set("Content-Type", "text/html; charset=utf-8")
		header.Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'; img-src data:")
		w.WriteHeader(status)
		_ = page.Execute(w, newPageText(r, problem))
		return
	}
	header.Set("Content-Type", "application/problem+json")
	w.WriteHeader(status)
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(problem)
}

type pageText struct {
	Headline, Host string
	Status         int
	Code           api.Code
	Detail         []phrase
	// MayRetry offers a link. The page never reloads itself, or a forgotten tab would keep waking the sandbox.
	MayRetry bool
}

type phrase struct {
	Text      string
	IsCommand bool
}

func newPageText(r *http.Request, problem *api.Error) pageText {
	status := problem.Code.HTTPStatus()
	text := pageText{
		Headline: cmp.Or(headlines[problem.Code], http.StatusText(status)), Host: hostName(r.Host), Status: status, Code: problem.Code,
		MayRetry: status >= http.StatusInternalServerError && r.Method == http.MethodGet,
	}
	for i, part := range strings.Split(problem.Detail, "`") {
		text.Detail = append(text.Detail, phrase{part, i%2 == 1})
	}
	return text
}
