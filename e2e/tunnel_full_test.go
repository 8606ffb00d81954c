//go:build full

package e2e

import "testing"

func TestTwentyParksEndBusyTunnelsWithAnError(t *testing.T) { parkBusyTunnels(t, 20) }
