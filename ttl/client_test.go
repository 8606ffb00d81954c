package ttl

import (
	"strings"
	"testing"
)

func TestABadURLIsRefusedWithoutItsPassword(t *testing.T) {
	for _, address := range []string{
		"127.0.0.1:6379", "http://:hunter2@127.0.0.1", "redis://:hunter2@127.0.0.1:port", "redis://:hunter2@127.0.0.1/x", "unix://",
		"redis://:hunter2@127.0.0.1?master_name=", "redis://:hunter2@127.0.0.1?master_name=a&route_randomly=true", "redis://127.0.0.1?master_name=a&password=hunter2&addr=x",
	} {
		if _, err := Connect(address, nil); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gave %v", address, err)
		}
	}
}
