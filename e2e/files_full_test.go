//go:build full

package e2e

import (
	"testing"

	"github.com/rouse-vm/rouse/api"
)

func TestAGibibyteCrossesASmallGuestWithoutAPark(t *testing.T) { copyLargeFile(t, api.GiB) }
