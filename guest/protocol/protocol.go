// Package protocol defines what the host and the guest's agent say to each other.
//
// The host opens one channel stream per call, and sends a Call byte and a request
// message. The agent sends a reply message, or aborts the stream with an Error.
// Calls that carry data go on using the stream after the reply. Messages are
// JSON, except on the wake path (Resume and Dial), where they are fixed layouts
// because an emulated guest pays for all code that it runs for the first time.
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
	CallResume    Call = 1 // Resume -> Resumed
	CallDial      Call = 2 // Dial -> nothing, then the connection's bytes
	CallBoot      Call = 3 // nothing -> nothing
	CallFreeze    Call = 4 // nothing -> nothing
	CallSync      Call = 5 // nothing -> nothing
	CallUnmount   Call = 6 // nothing -> nothing
	CallHangUp    Call = 7 // nothing -> nothing
	CallChanges   Call = 8 // nothing -> nothing, then an export for CallImport
	CallDialAhead Call = 9 // Dial, then the connection's bytes both ways with no reply; or FaultDeclined
)

// ModulesDir is where the initramfs holds the kernel modules that the agent loads.
const ModulesDir = "/modules"

// GVisorAgent is the path at which gVisor runs the agent, which so knows its kernel.
const GVisorAgent = "/rouse-gvisor"

// GVisorBarrier is a file at the top of a gVisor guest's disk. An fsync of it syncs the whole disk.
const GVisorBarrier = "barrier"

// EmulatedEnv is set for an agent whose CPU is emulated.
const EmulatedEnv = "ROUSE_EMULATED"
