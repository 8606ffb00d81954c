package cluster

import (
	"bytes"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
)

// WritesWorkspace reports whether a request to the API may change the records that the owner owns.
func WritesWorkspace(r *http.Request) bool {
	shelf, _, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/v1/"), "/")
	return r.Method != http.MethodGet && r.Method != http.MethodHead &&
		slices.Contains([]string{"images", "templates", "secrets", "tokens", "policy"}, shelf)
}

// Peek reads what it can of a JSON body. Refusing a bad one is left to the node that serves it.
func Peek[T any](body []byte) (value T) {
	_ = json.Unmarshal(bytes.TrimPrefix(body, []byte("\uFEFF")), &value)
	return value
}
