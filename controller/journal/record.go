package journal

import (
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/guest/protocol"
)

// record is what the journal knows of one process.
type record struct {
	api.Process
	// Reported is the guest's last word on it.
	Reported protocol.State `json:"reported"`
	// Cursor counts the guest's bytes of output in this boot.
	Cursor uint64 `json:"cursor"`
	// Written counts the bytes that were ever put in its log.
	Written int64 `json:"written"`
	// Final says that the guest has no more to tell of it.
	Final bool `json:"final,omitempty"`
}

// abandon records that the guest does not have the process. It reports whether that is news.
func (r *record) abandon() bool {
	if r.Final {
		return false
	}
	r.Final, r.Reported = true, protocol.State{}
	if !r.Status.Ended() {
		r.Status, r.EndedAt = api.ProcessLost, time.Now().UTC()
		r.ExitCode, r.Signal, r.TimedOut = nil, "", false
	}
	return true
}

// update takes a state from the guest. It reports whether that is news.
func (r *record) update(s protocol.State) bool {
	if s.Phase == protocol.PhaseUnknown {
		return r.abandon()
	}
	// Only the main command runs again, so no other can regain its hold on the sandbox.
	if s == r.Reported || r.Status.Ended() && r.ID != api.MainProcess {
		return false
	}
	r.Reported, r.Final = s, false
	r.PID, r.Restarts, r.StartedAt = int(s.PID), int(s.Restarts), guestTime(s.Started)
	r.Status, r.EndedAt = api.ProcessRunning, time.Time{}
	r.ExitCode, r.Signal, r.TimedOut = nil, "", false
	if s.Phase == protocol.PhaseRunning {
		return true
	}
	r.Status, r.EndedAt = api.ProcessExited, guestTime(s.Ended)
	if s.Phase == protocol.PhaseRestarting && r.ID == api.MainProcess {
		r.Status = api.ProcessRestarting
	}
	exit := ExitOf(s.Exit)
	r.ExitCode, r.Signal, r.TimedOut = &exit.ExitCode, exit.Signal, exit.TimedOut
	return true
}

// ExitOf is the API's form of a guest's exit.
func ExitOf(e protocol.Exit) api.Exit {
	exit := api.Exit{ExitCode: int(e.Code), TimedOut: e.TimedOut}
	if e.Signal != 0 {
		exit.Signal = protocol.SignalName(int(e.Signal))
	}
	return exit
}

// guestTime keeps a time from the guest's clock between 1970 and now.
func guestTime(milliseconds int64) time.Time {
	return time.UnixMilli(min(max(milliseconds, 0), time.Now().UnixMilli())).UTC()
}
