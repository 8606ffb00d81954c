//go:build full

package e2e

import (
	"github.com/rouse-vm/rouse/internal/testbed"
	"github.com/rouse-vm/rouse/internal/testbed/debian"
)

func init() { testbed.Prefetch(debian.Fetch) }
