package protocol

// Fault is a kind of Error. The numbers are part of the protocol.
type Fault byte

// The faults.
const (
	FaultOther        Fault = 1
	FaultUnsupported  Fault = 2
	FaultInvalid      Fault = 3
	FaultNotFound     Fault = 4
	FaultExists       Fault = 5
	FaultDenied       Fault = 6
	FaultNoSpace      Fault = 7
	FaultNotListening Fault = 8
	FaultLimit        Fault = 9
)

// Error is the agent's reason for refusing or aborting a call. On the host its
// Message is untrusted text.
type Error struct {
	Fault   Fault
	Message string
}

func (e *Error) Error() string { return e.Message }
