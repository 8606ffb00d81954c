//go:build full

package testbed

// full says that the slow tests run too.
const full = true
