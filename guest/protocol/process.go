package protocol

import "time"

// The calls about processes.
const (
	CallSetSecrets Call = 32 // []Secret -> nothing
	CallStart      Call = 33 // Command -> nothing
	CallStopAll    Call = 34 // StopAll -> nothing
	CallExec       Call = 35 // Process -> nothing, then a session
	CallSpawn      Call = 36 // Process -> State
	CallAttach     Call = 37 // Target -> nothing, then a session
	CallWait       Call = 38 // Target -> State
	CallSignal     Call = 39 // Signal -> nothing
	CallResize     Call = 40 // Resize -> nothing
	CallAwaitNews  Call = 41 // nothing -> nothing, once a Pull would bring something
	CallPull       Call = 42 // Pull -> Pulled, then a Report and its output for each cursor
)

// MainID is the ID of a sandbox's main command. The host chooses all others.
const MainID = "main"

const (
	// MaxBackground is the most background processes that run at a time.
	MaxBackground = 32
	// MaxExecs is the most execs that run at a time.
	MaxExecs = 256
	// MaxBacklog is how much of each process's output the agent holds.
	MaxBacklog = 256 << 10
)

// Secret is delivered as a variable and as a file, both of this name.
type Secret struct {
	Name  string
	Value string
}

// Command is a sandbox's main command, and the defaults of its other processes.
type Command struct {
	Args []string
	// Env holds NAME=VALUE. Of two with one name the later counts.
	Env                       []string
	User, WorkDir, StopSignal string
}

// StopAll asks every process to end, and kills those left after Grace.
type StopAll struct {
	Grace time.Duration
}

// Process is an exec or a background process. What it leaves out comes from the Command.
type Process struct {
	ID string
	// Args may be empty with a Terminal, and then is the user's shell.
	Args    []string
	Env     []string      `json:",omitempty"`
	User    string        `json:",omitempty"`
	WorkDir string        `json:",omitempty"`
	Timeout time.Duration `json:",omitempty"`
	// Stdin gives it a pipe to read, and not /dev/null.
	Stdin    bool    `json:",omitempty"`
	Terminal *Window `json:",omitempty"`
	// Login, if set, replaces Args and WorkDir.
	Login *Login `json:",omitempty"`
}

// Login starts a process as an SSH server would: in its user's home folder, with
// USER, LOGNAME and SHELL. The zero value is the user's login shell.
type Login struct {
	// Script is run by the user's shell. It is any bytes, which a JSON string is not.
	Script []byte `json:",omitempty"`
	// SFTP runs the agent's own SFTP server, which needs nothing of the image.
	SFTP bool `json:",omitempty"`
}

// Window is a terminal's size in characters.
type Window struct {
	Columns, Rows uint16
}

// Target names a process.
type Target struct {
	ID string
}

// Signal is sent to a process and the rest of its group.
type Signal struct {
	ID string
	// Number is Linux's, as ParseSignal gives it.
	Number int
}

// Resize changes the size of a process's terminal.
type Resize struct {
	ID string
	Window
}

// Phase is where a process stands. The numbers are part of the protocol.
type Phase byte

// The phases.
const (
	PhaseUnknown    Phase = 0 // the agent has no such process
	PhaseRunning    Phase = 1
	PhaseRestarting Phase = 2 // the main command, between a crash and its next run
	PhaseExited     Phase = 3
)

// State describes the main command or a background process.
type State struct {
	Phase    Phase
	PID      int32
	Restarts uint32 `json:",omitempty"`
	// Started and Ended are Unix times in milliseconds.
	Started int64
	Ended   int64 `json:",omitempty"`
	// Exit is how its last run ended, unless it is running.
	Exit Exit `json:",omitzero"`
}

// Pull asks for the state and new output of some processes. The agent forgets
// the ended background processes that it leaves out.
type Pull struct {
	// Boot is the Boot that the cursors are from. Those of another count as zero.
	Boot    uint64
	Cursors []Cursor
}

// Cursor says how many bytes of a process's output the host has.
type Cursor struct {
	ID     string
	Offset uint64
}

// Pulled answers Pull.
type Pulled struct {
	// Boot is the same for as long as the guest keeps its memory.
	Boot uint64
}

// Report answers one Cursor. Length bytes of output follow it.
type Report struct {
	State State
	// Offset is past the cursor's if the output between them was dropped.
	Offset uint64
	Length uint32 `json:",omitempty"`
	// Final says that neither state nor output will change again.
	Final bool `json:",omitempty"`
}
