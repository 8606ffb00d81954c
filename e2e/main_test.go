// Package e2e tests the built programs from outside, on real guests and real Redis.
package e2e

import (
	"testing"

	"github.com/rouse-vm/rouse/internal/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }
