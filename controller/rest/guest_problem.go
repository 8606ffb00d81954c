package rest

import (
	"context"
	"errors"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/guest/protocol"
)

var faultCodes = map[protocol.Fault]api.Code{
	protocol.FaultNotFound: api.CodeNotFound,
	protocol.FaultExists:   api.CodeAlreadyExists,
	protocol.FaultInvalid:  api.CodeInvalid,
	protocol.FaultDenied:   api.CodeInvalid,
	protocol.FaultNoSpace:  api.CodeDiskFull,
	protocol.FaultLimit:    api.CodeTooLarge,
}

// guestError turns the failure of a call to a guest into the caller's error.
func guestError(err error) error { return guestErrorAbout("", err) }

// fileProblem is guestError with a field, which tells a file that is missing from a sandbox that is.
func fileProblem(err error) error { return guestErrorAbout("path", err) }

func guestErrorAbout(field string, err error) error {
	if err == nil || api.CodeOf(err) != "" || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	refusal, ok := errors.AsType[*protocol.Error](err)
	if !ok {
		return api.Errorf(api.CodeGuestError, "the sandbox was parked or stopped, or did not answer properly: %v", err)
	}
	code, ok := faultCodes[refusal.Fault]
	if !ok {
		return api.Errorf(api.CodeGuestError, "%s", refusal.Message)
	}
	problem := api.Errorf(code, "%s", refusal.Message)
	problem.Field = field
	return problem
}
