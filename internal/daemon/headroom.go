package daemon

import "runtime"

// headroom is the least garbage that may gather between two collections.
const headroom = 24 << 20

// keepHeadroom holds memory that is never touched, and so takes no pages, until
// release. The collector paces itself by the live heap, which on a small node is a few
// MiB, so a busy router would have it run many times a second. A higher GOGC would
// instead multiply the memory of a node with many sandboxes.
func keepHeadroom() (release func()) {
	ballast := make([]byte, headroom)
	return func() { runtime.KeepAlive(ballast) }
}
