package api

import (
	"errors"
	"fmt"
	"net/http"
)

// Code names a kind of error. Programs should test it, not the text.
type Code string

// The error codes.
const (
	CodeInvalid            Code = "invalidArgument"
	CodeUnauthorized       Code = "unauthorized"
	CodeForbidden          Code = "forbidden"
	CodeFeatureOff         Code = "featureOff"
	CodePolicyViolation    Code = "policyViolation"
	CodeNotFound           Code = "notFound"
	CodeMethodNotAllowed   Code = "methodNotAllowed"
	CodeAlreadyExists      Code = "alreadyExists"
	CodeOperationInFlight  Code = "operationInFlight"
	CodeWrongStatus        Code = "wrongStatus"
	CodeSecretsStale       Code = "secretsStale"
	CodeHoldsSecrets       Code = "holdsSecrets"
	CodeInUse              Code = "inUse"
	CodeRemoved            Code = "sandboxRemoved"
	CodeEgressNotPermitted Code = "SandboxEgressNotPermitted"
	CodeTooLarge           Code = "tooLarge"
	CodeDiskFull           Code = "diskFull"
	CodeInternal           Code = "internal"
	CodeBootFailed         Code = "bootFailed"
	CodePortNotListening   Code = "portNotListening"
	CodePortNotReady       Code = "portNotReady"
	CodeGuestError         Code = "guestError"
	CodeWorkspaceFull      Code = "workspaceFull"
	CodeParked             Code = "sandboxParked"
	CodeTooManyHeld        Code = "tooManyHeld"
	CodeUnavailable        Code = "unavailable"
	CodeTimeout            Code = "timeout"
)

// Codes lists every code.
func Codes() []Code {
	return []Code{
		CodeInvalid, CodeUnauthorized, CodePolicyViolation, CodeNotFound, CodeMethodNotAllowed, CodeAlreadyExists,
		CodeOperationInFlight, CodeWrongStatus, CodeSecretsStale, CodeHoldsSecrets, CodeInUse, CodeRemoved,
		CodeEgressNotPermitted, CodeTooLarge, CodeDiskFull, CodeInternal, CodeBootFailed, CodePortNotListening, CodeGuestError,
		CodeWorkspaceFull, CodeParked, CodeTooManyHeld, CodeUnavailable, CodeTimeout, CodeForbidden, CodeFeatureOff, CodePortNotReady,
	}
}

// HTTPStatus is the status that an error with this code is sent with.
func (c Code) HTTPStatus() int {
	switch c {
	case CodeInvalid:
		return http.StatusBadRequest
	case CodeUnauthorized:
		return http.StatusUnauthorized
	case CodeForbidden, CodeFeatureOff, CodePolicyViolation:
		return http.StatusForbidden
	case CodeNotFound:
		return http.StatusNotFound
	case CodeMethodNotAllowed:
		return http.StatusMethodNotAllowed
	case CodeAlreadyExists, CodeOperationInFlight, CodeWrongStatus, CodeSecretsStale, CodeHoldsSecrets, CodeInUse:
		return http.StatusConflict
	case CodeRemoved:
		return http.StatusGone
	case CodeEgressNotPermitted:
		return http.StatusPreconditionFailed
	case CodeTooLarge:
		return http.StatusRequestEntityTooLarge
	case CodeDiskFull:
		return http.StatusInsufficientStorage
	case CodeBootFailed, CodePortNotListening, CodeGuestError:
		return http.StatusBadGateway
	case CodeWorkspaceFull, CodeParked, CodeTooManyHeld, CodeUnavailable, CodePortNotReady:
		return http.StatusServiceUnavailable
	case CodeTimeout:
		return http.StatusGatewayTimeout
	default:
		return http.StatusInternalServerError
	}
}

// Error is an RFC 9457 problem with a code.
type Error struct {
	Title  string `json:"title"`
	Status int    `json:"status"`
	Code   Code   `json:"code"`
	Detail string `json:"detail"`
	Field  string `json:"field,omitempty" doc:"The field at fault, as a path such as ports[0].port."`
}

// Errorf returns an error with the given code.
func Errorf(code Code, format string, args ...any) *Error {
	status := code.HTTPStatus()
	return &Error{Title: http.StatusText(status), Status: status, Code: code, Detail: fmt.Sprintf(format, args...)}
}

// Invalid returns an error about one field. The text should give the valid range.
func Invalid(field, format string, args ...any) *Error {
	err := Errorf(CodeInvalid, "%s: %s", field, fmt.Sprintf(format, args...))
	err.Field = field
	return err
}

func (e *Error) Error() string { return string(e.Code) + ": " + e.Detail }

// CodeOf returns the code of the Error in err's chain, or "" if there is none.
func CodeOf(err error) Code {
	if problem, ok := errors.AsType[*Error](err); ok {
		return problem.Code
	}
	return ""
}
