package e2e

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"mime"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
)

// contract calls the REST API without the Go client, and holds each exchange to the
// OpenAPI document that the server publishes, with a validator that is not the server's.
type contract struct {
	t       *testing.T
	server  *testbed.T
	routes  *http.ServeMux
	schemas *jsonschema.Compiler
	// uncalled has the tag of each route that has not yet given a success, by its pattern.
	uncalled map[string]string
	document struct {
		Paths map[string]map[string]struct {
			Tags      []string
			Responses map[string]struct{ Content map[string]json.RawMessage }
		}
	}
}

func newContract(t *testing.T, server *testbed.T) *contract {
	t.Helper()
	c := &contract{t: t, server: server, routes: http.NewServeMux(), schemas: jsonschema.NewCompiler(), uncalled: map[string]string{}}
	text := c.exchange(c.request("GET /openapi.json", "")).Body
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
	server.Check(cmp.Or(err, json.Unmarshal([]byte(text), &c.document), c.schemas.AddResource("urn:rouse", document)))
	c.schemas.AssertFormat()
	for path, methods := range c.document.Paths {
		for method, route := range methods {
			pattern := strings.ToUpper(method) + " " + path
			c.routes.Handle(pattern, http.NotFoundHandler())
			c.uncalled[pattern] = route.Tags[0]
		}
	}
	return c
}

func (c *contract) request(line, body string) *http.Request {
	method, target, _ := strings.Cut(line, " ")
	request, err := http.NewRequestWithContext(c.t.Context(), method, c.server.API+target, strings.NewReader(body))
	c.server.Check(err)
	request.Header.Set("Authorization", "Bearer "+c.server.Token)
	request.Close = true
	return request
}

func (c *contract) exchange(request *http.Request) testbed.Reply {
	c.t.Helper()
	response, err := (&http.Client{Timeout: testbed.Limit}).Do(request)
	c.server.Check(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	c.server.Check(err)
	return testbed.Reply{Status: response.StatusCode, Header: response.Header, Body: string(body)}
}

// call sends "METHOD /path" with header names and values, and checks the status and both bodies.
func (c *contract) call(status int, line, body string, header ...string) testbed.Reply {
	c.t.Helper()
	request := c.request(line, body)
	for i := 0; i < len(header); i += 2 {
		request.Header.Set(header[i], header[i+1])
	}
	reply := c.exchange(request)
	if reply.Status != status {
		c.t.Fatalf("%s %.200s: got %d %s, want %d", line, body, reply.Status, reply.Body, status)
	}
	_, pattern := c.routes.Handler(request)
	method, path, _ := strings.Cut(pattern, " ")
	method = strings.ToLower(method)
	outcome := "default"
	if status < http.StatusBadRequest {
		outcome = strconv.Itoa(status)
		delete(c.uncalled, pattern)
		if strings.HasPrefix(body, "{") {
			c.conform(body, path, method, "requestBody", "content", "application/json")
		}
	}
	mediaType, _, _ := mime.ParseMediaType(reply.Header.Get("Content-Type"))
	described, ok := c.document.Paths[path][method].Responses[outcome]
	if !ok || reply.Body != "" && described.Content[mediaType] == nil {
		c.t.Fatalf("%s: the document has no %s response of type %q", line, outcome, mediaType)
	}
	if strings.HasSuffix(mediaType, "json") {
		c.conform(reply.Body, path, method, "responses", outcome, "content", mediaType)
	}
	return reply
}

func (c *contract) conform(text string, location ...string) {
	c.t.Helper()
	pointer := "urn:rouse#/paths"
	for _, step := range location {
		pointer += "/" + url.PathEscape(strings.ReplaceAll(step, "/", "~1"))
	}
	schema, err := c.schemas.Compile(pointer + "/schema")
	c.server.Check(err)
	value, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
	if err = cmp.Or(err, schema.Validate(value)); err != nil {
		c.t.Errorf("%q: %v\n%s", location, err, text)
	}
}

// operate starts an operation, and reads it at its Location until it has succeeded.
func (c *contract) operate(line, body string, header ...string) (op api.Operation) {
	c.t.Helper()
	location := c.call(http.StatusAccepted, line, body, header...).Header.Get("Location")
	c.server.Eventually(line+" ends", func() bool {
		op = fromJSON[api.Operation](c.t, c.call(http.StatusOK, "GET "+location+"?wait=30s", "").Body)
		return op.Status != api.OperationRunning
	})
	if op.Status != api.OperationSucceeded {
		c.t.Fatalf("%s: %v", line, op.Error)
	}
	return op
}

// refused checks that a call gets a problem with this code and field.
func (c *contract) refused(code api.Code, field, line, body string, header ...string) {
	c.t.Helper()
	problem := fromJSON[api.Error](c.t, c.call(code.HTTPStatus(), line, body, header...).Body)
	if problem.Code != code || problem.Field != field || problem.Status != code.HTTPStatus() {
		c.t.Errorf("%s %.200s: got %+v, want %s about %q", line, body, problem, code, field)
	}
}

// fromJSON reads text that is exactly one T.
func fromJSON[T any](t *testing.T, text string) (value T) {
	t.Helper()
	decoder := json.NewDecoder(bytes.NewBufferString(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&value); err != nil || decoder.More() {
		t.Fatalf("not one %T: %v\n%s", value, err, text)
	}
	return value
}
