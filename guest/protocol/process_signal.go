package protocol

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// signalNames holds Linux's signals by number, whatever system this is built for.
var signalNames = [...]string{
	1: "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2", "PIPE", "ALRM", "TERM",
	"STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG", "XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO", "PWR", "SYS",
}

// The real-time signals, as C libraries number them.
const firstRealTime, lastSignal = 34, 64

// SignalName is the name of a signal, such as SIGTERM, or else its number.
func SignalName(number int) string {
	switch {
	case number > 0 && number < len(signalNames):
		return "SIG" + signalNames[number]
	case number >= firstRealTime && number <= lastSignal:
		return "SIGRTMIN+" + strconv.Itoa(number-firstRealTime)
	default:
		return strconv.Itoa(number)
	}
}

// ParseSignal reads a signal written like TERM, sigterm, 15 or SIGRTMIN+3.
func ParseSignal(text string) (int, error) {
	name := strings.TrimPrefix(strings.ToUpper(strings.TrimSpace(text)), "SIG")
	if number := slices.Index(signalNames[:], name); number > 0 {
		return number, nil
	}
	base, least := 0, 1
	if rest, ok := strings.CutPrefix(name, "RTMIN"); ok {
		name, base, least = rest, firstRealTime, firstRealTime
	} else if rest, ok := strings.CutPrefix(name, "RTMAX"); ok {
		name, base, least = rest, lastSignal, firstRealTime
	}
	if name == "" {
		name = "0"
	}
	offset, err := strconv.ParseInt(name, 10, 8)
	if number := base + int(offset); err == nil && number >= least && number <= lastSignal {
		return number, nil
	}
	return 0, &Error{FaultInvalid, fmt.Sprintf("%.40q is not a signal: give a name such as TERM, or a number from 1 to %d", text, lastSignal)}
}
