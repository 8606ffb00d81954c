package api

import "time"

// Duration is a length of time, written like 2s, 5m or 7d. Zero is written "none".
type Duration time.Duration

// Size is a number of bytes. It is sent as a number, and also read from text like 512MiB.
type Size int64

// Units of Size.
const (
	KiB Size = 1 << (10 * (iota + 1))
	MiB
	GiB
)
