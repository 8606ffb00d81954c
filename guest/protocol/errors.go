package protocol

import (
	"errors"
	"io/fs"
	"syscall"
)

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
	// FaultDeclined says that no app has seen any byte of a CallDialAhead.
	FaultDeclined Fault = 10
)

// Error is the agent's reason for refusing or aborting a call. On the host its
// Message is untrusted text.
type Error struct {
	Fault   Fault
	Message string
}

func (e *Error) Error() string { return e.Message }

// maxErrorText is where the host cuts an Error's message.
const maxErrorText = 2048

// EncodeError is the reason that aborts a stream because of err.
//
//	fault (1) | message
func EncodeError(err error) []byte {
	return append([]byte{byte(faultOf(err))}, err.Error()...)
}

// DecodeError reads the reason that a stream was aborted with.
func DecodeError(reason string) *Error {
	if reason == "" {
		return &Error{FaultOther, "the sandbox aborted the call"}
	}
	return &Error{Fault(reason[0]), reason[1:min(len(reason), maxErrorText)]}
}

func faultOf(err error) Fault {
	if own, ok := errors.AsType[*Error](err); ok {
		return own.Fault
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return FaultNotFound
	case errors.Is(err, fs.ErrExist):
		return FaultExists
	case errors.Is(err, fs.ErrPermission):
		return FaultDenied
	case errors.Is(err, syscall.ENOSPC):
		return FaultNoSpace
	default:
		return FaultOther
	}
}
