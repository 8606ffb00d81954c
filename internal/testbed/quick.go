//go:build !full

package testbed

const full = false
