package api

import "time"

// MainProcess is the process ID of a sandbox's own command.
const MainProcess = "main"

// Program is something to run in a sandbox. What it leaves out is as for the
// sandbox's own command.
type Program struct {
	Command []string `json:"command,omitempty" doc:"The program and its arguments; no shell reads them. With a terminal, by default the user's shell."`
	Env     Env      `json:"env,omitempty"`
	User    string   `json:"user,omitempty" doc:"USER or USER:GROUP, each a name or a number."`
	WorkDir string   `json:"work_dir,omitempty"`
	Timeout Duration `json:"timeout,omitempty" doc:"End it after this long, with exit code 124."`
}

// Window is a terminal's size in characters.
type Window struct {
	Columns uint16 `json:"columns"`
	Rows    uint16 `json:"rows"`
}

// Encoding says how bytes are written in a JSON string.
type Encoding string

// The encodings.
const (
	// EncodingText replaces bytes that are not UTF-8.
	EncodingText   Encoding = "text"
	EncodingBase64 Encoding = "base64"
)

// MaxExecOutput is how much of each of stdout and stderr an ExecResult holds.
const MaxExecOutput = MiB

// ExecRequest runs a program to its end in one request.
type ExecRequest struct {
	Program
	Stdin    string   `json:"stdin,omitempty"`
	Encoding Encoding `json:"encoding,omitempty" enum:"text,base64" doc:"Of stdin, stdout and stderr: text, the default, or base64."`
}

// Exit is how a process ended.
type Exit struct {
	ExitCode int    `json:"exit_code" doc:"128 plus the signal's number if one ended it, 124 after a timeout, 126 or 127 if it could not be run."`
	Signal   string `json:"signal,omitempty" doc:"The signal that ended it."`
	TimedOut bool   `json:"timed_out,omitempty"`
}

// ExecResult answers an ExecRequest.
type ExecResult struct {
	Exit
	Stdout    string `json:"stdout"`
	Stderr    string `json:"stderr"`
	Truncated bool   `json:"truncated,omitempty" doc:"It wrote more than the first 1 MiB of each that is kept."`
}

// SessionRequest runs a program with streamed input and output.
type SessionRequest struct {
	Program
	Stdin    bool    `json:"stdin,omitempty" doc:"Give it input to read, and not /dev/null."`
	Terminal *Window `json:"terminal,omitempty" doc:"Run it on a terminal of this size."`
}

// ProcessRequest starts a background process.
type ProcessRequest struct {
	SessionRequest
	KeepAwake bool `json:"keep_awake,omitempty" doc:"Hold off the idle park until it ends."`
}

// SignalRequest signals a process and the rest of its group.
type SignalRequest struct {
	Signal string `json:"signal,omitempty" doc:"A name or a number. TERM by default."`
}

// ProcessStatus is where a process stands.
type ProcessStatus string

// The statuses of a process.
const (
	// ProcessRunning is also the status of one that is parked with its sandbox.
	ProcessRunning ProcessStatus = "RUNNING"
	// ProcessRestarting is the main command between a crash and its next run.
	ProcessRestarting ProcessStatus = "RESTARTING"
	ProcessExited     ProcessStatus = "EXITED"
	// ProcessLost went with its sandbox's memory, and has no exit code.
	ProcessLost ProcessStatus = "LOST"
)

// Ended reports whether a process with this status is over.
func (s ProcessStatus) Ended() bool { return s == ProcessExited || s == ProcessLost }

// Process is a sandbox's main command, or one of its background processes.
type Process struct {
	ID        string        `json:"id"`
	Command   []string      `json:"command"`
	Status    ProcessStatus `json:"status" enum:"RUNNING,RESTARTING,EXITED,LOST"`
	PID       int           `json:"pid,omitempty"`
	Stdin     bool          `json:"stdin,omitempty"`
	Terminal  bool          `json:"terminal,omitempty"`
	KeepAwake bool          `json:"keep_awake,omitempty"`
	Restarts  int           `json:"restarts,omitempty"`
	ExitCode  *int          `json:"exit_code,omitempty" doc:"Of its last run, unless it is running or lost."`
	Signal    string        `json:"signal,omitempty" doc:"The signal that ended it."`
	TimedOut  bool          `json:"timed_out,omitempty"`
	StartedAt time.Time     `json:"started_at"`
	EndedAt   time.Time     `json:"ended_at,omitzero"`
}

// Exit is how the process ended, or an error if it has no exit code.
func (p Process) Exit() (Exit, error) {
	if p.Status != ProcessExited || p.ExitCode == nil {
		return Exit{}, Errorf(CodeWrongStatus, "process %s is %s, and has no exit code", p.ID, p.Status)
	}
	return Exit{ExitCode: *p.ExitCode, Signal: p.Signal, TimedOut: p.TimedOut}, nil
}

// LogOptions select part of a process's output.
type LogOptions struct {
	// Tail, if not zero, is how many of the lines written so far to give.
	Tail int
	// Follow goes on until a background process has ended, or the sandbox is removed.
	Follow bool
}
