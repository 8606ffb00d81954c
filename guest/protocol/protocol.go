// Package protocol defines what the host and the guest's agent say to each other.
//
// The host opens one channel stream per call. The stream's opening payload is a
// Call byte and then the call's request; the agent answers by accepting the
// stream with a reply, or by resetting it with an Error. Calls that carry data
// go on using the accepted stream. Requests and replies are JSON, except on the
// wake path (Resume and Dial), where they are fixed binary layouts because an
// emulated guest pays for every line of code that it runs for the first time.
//
// A parked sandbox keeps its old agent in memory. So calls and fields are only
// ever added, and a host consults the agent's Version before it relies on one.
package protocol

// Version is the protocol that this build's agent speaks.
const Version = 1

// Call says what a stream is for. The numbers are part of the protocol.
type Call byte

// The calls about the machine. Processes have 32 to 63, and files 64 to 95.
const (
	CallResume  Call = 1 // Resume -> Resumed
	CallDial    Call = 2 // Dial -> nothing, then the connection's bytes
	CallBoot    Call = 3 // nothing -> nothing
	CallFreeze  Call = 4 // nothing -> nothing
	CallSync    Call = 5 // nothing -> nothing
	CallUnmount Call = 6 // nothing -> nothing
)

// None is the request or reply of a call that has none.
type None struct{}
