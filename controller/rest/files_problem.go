package rest

import (
	"context"
	"errors"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/guest/protocol"
)

// fileProblem turns the failure of a call about files into the caller's error.
// The field tells a file that is missing from a sandbox that is.
func fileProblem(err error) error {
	if err == nil || api.CodeOf(err) != "" || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	refusal, ok := errors.AsType[*protocol.Error](err)
	if !ok {
		return api.Errorf(api.CodeGuestError, "the sandbox was parked or stopped, or did not answer properly: %v", err)
	}
	var code api.Code
	switch refusal.Fault {
	case protocol.FaultNotFound:
		code = api.CodeNotFound
	case protocol.FaultExists:
		code = api.CodeAlreadyExists
	case protocol.FaultInvalid, protocol.FaultDenied:
		code = api.CodeInvalid
	case protocol.FaultNoSpace:
		code = api.CodeDiskFull
	case protocol.FaultLimit:
		code = api.CodeTooLarge
	default:
		return api.Errorf(api.CodeGuestError, "%s", refusal.Message)
	}
	problem := api.Errorf(code, "%s", refusal.Message)
	problem.Field = "path"
	return problem
}
