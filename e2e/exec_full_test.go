//go:build full

package e2e

import "testing"

func TestTwentyParksCutBusyExecs(t *testing.T) { parkBusyExecs(t, 20) }
