package specfile

import (
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/rouse-vm/rouse/api"
)

func (d *decoder) scalar(node *yaml.Node, path string, into reflect.Value) error {
	if node.Kind != yaml.ScalarNode {
		return d.mismatch(node, path, "a single value")
	}
	if err := setScalar(into, strings.TrimSpace(node.Value)); err != nil {
		return d.errorAt(node.Line, path, "%v", err)
	}
	return nil
}

// setScalar goes by the field's type and not by YAML's guess, so quotes never matter.
// It refuses a count or size of zero, which the API would take for "left out".
func setScalar(into reflect.Value, text string) (err error) {
	switch target := into.Addr().Interface().(type) {
	case *string:
		*target = text
	case *api.NetworkMode:
		*target, err = api.ParseNetworkMode(text)
	case *api.Duration:
		err = target.Set(text)
	case *api.Size:
		if err = target.Set(text); err == nil && *target == 0 {
			err = errors.New("is zero: give a size like 512MiB, or remove the key")
		}
	case *api.Port:
		*target, err = api.ParsePort(text)
	case *uint16:
		*target, err = api.ParsePortNumber(text)
	case *int:
		// Programs that have only floating-point numbers write 2 as 2.0.
		if *target, err = strconv.Atoi(strings.TrimSuffix(text, ".0")); err != nil || *target < 1 {
			err = fmt.Errorf("%.64q is not a whole number of at least 1", text)
		}
	case *bool:
		*target, err = ParseBool(text)
	default:
		err = fmt.Errorf("a file cannot set a %s", into.Type())
	}
	return err
}

// ParseBool reads true or false, as a file may spell them.
func ParseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	default:
		return false, fmt.Errorf("%.64q is not true or false", text)
	}
}
