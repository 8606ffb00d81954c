// Package scripts puts the set-up scripts inside the rouse command, for hosts that have no checkout.
package scripts

import "embed"

// Setup holds the scripts of `rouse setup`.
//
//go:embed setup*.sh gvisor.sh
var Setup embed.FS
