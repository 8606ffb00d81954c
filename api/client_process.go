package api

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"strconv"
)

func processPath(ref, id, action string) string {
	return route("/v1/sandboxes/%s/processes/%s", ref, id) + action
}

// Exec runs a program to its end. For long or large ones use OpenSession.
func (c *Client) Exec(ctx context.Context, ref string, req ExecRequest) (ExecResult, error) {
	if err := (SessionRequest{Program: req.Program}).Validate(); err != nil {
		return ExecResult{}, err
	}
	return callWith[ExecResult](ctx, c, request{method: http.MethodPost, path: route("/v1/sandboxes/%s/exec", ref)}, req)
}

// StartProcess starts a background process.
func (c *Client) StartProcess(ctx context.Context, ref string, req ProcessRequest) (Process, error) {
	if err := req.Validate(); err != nil {
		return Process{}, err
	}
	return callWith[Process](ctx, c, request{method: http.MethodPost, path: route("/v1/sandboxes/%s/processes", ref)}, req)
}

// Processes lists the main command and the background processes. It never wakes the sandbox.
func (c *Client) Processes(ctx context.Context, ref string) ([]Process, error) {
	page, err := call[Page[Process]](ctx, c, get(route("/v1/sandboxes/%s/processes", ref), nil))
	return page.Items, err
}

// Process reads one of Processes.
func (c *Client) Process(ctx context.Context, ref, id string) (Process, error) {
	return call[Process](ctx, c, get(processPath(ref, id, ""), nil))
}

// WaitProcess waits until a process has ended. That is activity, and a park ends it with an error.
func (c *Client) WaitProcess(ctx context.Context, ref, id string) (Process, error) {
	for {
		wait := request{method: http.MethodPost, path: processPath(ref, id, "/wait"), query: withWait(url.Values{}, pollWait)}
		if process, err := call[Process](ctx, c, wait); err != nil || process.Status.Ended() {
			return process, err
		}
	}
}

// SignalProcess signals a process and the rest of its group, unless it has ended.
func (c *Client) SignalProcess(ctx context.Context, ref, id string, req SignalRequest) (Process, error) {
	return callWith[Process](ctx, c, request{method: http.MethodPost, path: processPath(ref, id, "/signal")}, req)
}

// CopyLogs writes the output of a process, such as MainProcess, to w. It never wakes the sandbox.
func (c *Client) CopyLogs(ctx context.Context, w io.Writer, ref, id string, options LogOptions) error {
	query := url.Values{"tail": {strconv.Itoa(options.Tail)}, "follow": {strconv.FormatBool(options.Follow)}}
	resp, err := c.send(ctx, get(processPath(ref, id, "/logs"), query))
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	for buffer := make([]byte, 32<<10); ; {
		n, err := resp.Body.Read(buffer)
		if _, err := w.Write(buffer[:n]); err != nil {
			return err
		}
		if err == io.EOF {
			return nil
		} else if err != nil {
			return c.unreachable(ctx, err)
		}
	}
}
