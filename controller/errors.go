package controller

import (
	"context"
	"errors"
	"strings"
	"syscall"
	"unicode"

	"github.com/rouse-vm/rouse/api"
)

// maxReason bounds the text of a reason or an event, which can come from a guest.
const maxReason = 1000

var (
	errStopping  = api.Errorf(api.CodeUnavailable, "the server is stopping")
	errRestarted = api.Errorf(api.CodeUnavailable, "the server restarted before the operation had ended")
)

func errNameTaken(name string) error {
	return api.Errorf(api.CodeAlreadyExists, "there is already a sandbox named %s: remove or rename it, or choose another name", name)
}

// errHoldsSecrets is nil for a sandbox whose memory may be copied.
func errHoldsSecrets(r *record, what string) error {
	if len(r.Delivered) == 0 {
		return nil
	}
	return api.Errorf(api.CodeHoldsSecrets, "sandbox %s received secrets, so it cannot be %s: take a snapshot of its disk and restore that", r.ref(), what)
}

func errRemoved(r *record) error {
	return api.Errorf(api.CodeRemoved, "sandbox %s was removed", r.ref())
}

func errStale(r *record) error {
	return api.Errorf(api.CodeSecretsStale,
		"sandbox %s holds secrets that have since changed: `rouse wake %[1]s --redeliver-secrets` boots it with the current ones", r.ref())
}

// problemOf turns the failure of an operation into its outcome. fallback is the
// code of one that has none.
func problemOf(err error, fallback api.Code) *api.Error {
	if problem, ok := errors.AsType[*api.Error](err); ok {
		return problem
	}
	switch {
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		fallback = api.CodeDiskFull
	case errors.Is(err, context.Canceled):
		return errStopping
	}
	return api.Errorf(fallback, "%s", plain(err.Error()))
}

// plain makes one short line of text that is safe to print.
func plain(text string) string {
	if len(text) > maxReason {
		text = text[:maxReason] + "…"
	}
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, text)
}
