package specfile

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v4"

	"github.com/rouse-vm/rouse/api"
)

// decoder fills the API's types by their JSON names, so that a new field needs no code here.
type decoder struct {
	*File
	// values and bytes count what has been visited.
	values, bytes int
}

func (d *decoder) decode(node *yaml.Node, path string, into reflect.Value) error {
	node, err := d.visit(node, path)
	if err != nil {
		return err
	}
	if isNull(node) {
		if path == "" {
			return d.mismatch(node, path, "keys with values")
		}
		return nil
	}
	if into.Kind() == reflect.Pointer {
		into.Set(reflect.New(into.Type().Elem()))
		into = into.Elem()
	}
	switch target := into.Addr().Interface().(type) {
	case *api.Hook:
		if node.Kind != yaml.MappingNode {
			return d.command(node, path+".command", &target.Command)
		}
	case *api.Port:
		if node.Kind != yaml.MappingNode {
			return d.scalar(node, path, into)
		}
	case *[]string:
		if path == "command" || strings.HasSuffix(path, ".command") {
			return d.command(node, path, target)
		}
	}
	switch into.Kind() {
	case reflect.Struct:
		return d.object(node, path, into)
	case reflect.Slice:
		return d.list(node, path, into)
	case reflect.Map:
		pairs, err := d.pairs(node, path)
		into.Set(reflect.ValueOf(pairs).Convert(into.Type()))
		return err
	default:
		return d.scalar(node, path, into)
	}
}

// foldKey makes on_boot, onBoot, on-boot and ON_BOOT the same.
func foldKey(key string) string {
	return strings.Map(func(r rune) rune {
		if r == '_' || r == '-' || unicode.IsSpace(r) {
			return -1
		}
		return unicode.ToLower(r)
	}, key)
}

func (d *decoder) object(node *yaml.Node, path string, into reflect.Value) error {
	members, err := d.members(node, path, foldKey, 0)
	if err != nil {
		return err
	}
	var names []string
	var fields []reflect.StructField
	for _, field := range reflect.VisibleFields(into.Type()) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
			names, fields = append(names, name), append(fields, field)
		}
	}
	for _, m := range members {
		i := slices.IndexFunc(names, func(name string) bool { return foldKey(name) == foldKey(m.key) })
		if i < 0 {
			return d.errorAt(m.line, join(path, fmt.Sprintf("%.64s", m.key)), "unknown key: the keys here are %s", strings.Join(names, ", "))
		}
		at := join(path, names[i])
		d.lines[at] = m.line
		if err := d.decode(m.value, at, into.FieldByIndex(fields[i].Index)); err != nil {
			return err
		}
	}
	return nil
}

// items takes a single value as a list of one.
func items(node *yaml.Node) []*yaml.Node {
	if node.Kind == yaml.SequenceNode {
		return node.Content
	}
	return []*yaml.Node{node}
}

func (d *decoder) list(node *yaml.Node, path string, into reflect.Value) error {
	for i, item := range items(node) {
		at := fmt.Sprintf("%s[%d]", path, i)
		d.lines[at] = item.Line
		if isNull(item) {
			return d.errorAt(item.Line, at, "is empty: give a value or remove the entry")
		}
		element := reflect.New(into.Type().Elem()).Elem()
		if err := d.decode(item, at, element); err != nil {
			return err
		}
		into.Set(reflect.Append(into, element))
	}
	return nil
}

// command reads a list of arguments, or one string for the shell.
func (d *decoder) command(node *yaml.Node, path string, into *[]string) error {
	if node.Kind == yaml.MappingNode {
		return d.mismatch(node, path, "a list of arguments, or one string for the shell")
	}
	if node.Kind == yaml.ScalarNode {
		if strings.TrimSpace(node.Value) == "" {
			return d.errorAt(node.Line, path, "is empty: give a command or remove the key")
		}
		*into = api.ShellCommand(node.Value)
		return nil
	}
	for i, item := range node.Content {
		at := fmt.Sprintf("%s[%d]", path, i)
		d.lines[at] = item.Line
		argument, err := d.verbatim(item, at)
		if err != nil {
			return err
		}
		*into = append(*into, argument)
	}
	return nil
}

// pairs reads variables or labels, as a mapping or as a list of KEY=VALUE.
func (d *decoder) pairs(node *yaml.Node, path string) (map[string]string, error) {
	if node.Kind != yaml.MappingNode {
		return d.assignments(node, path)
	}
	members, err := d.members(node, path, func(key string) string { return key }, 0)
	if err != nil {
		return nil, err
	}
	pairs := map[string]string{}
	for _, m := range members {
		d.lines[join(path, m.key)] = m.line
		if pairs[m.key], err = d.verbatim(m.value, join(path, m.key)); err != nil {
			return nil, err
		}
	}
	return pairs, nil
}

func (d *decoder) assignments(node *yaml.Node, path string) (map[string]string, error) {
	pairs := map[string]string{}
	for i, item := range items(node) {
		at := fmt.Sprintf("%s[%d]", path, i)
		text, err := d.verbatim(item, at)
		if err != nil {
			return nil, err
		}
		key, value, ok := strings.Cut(text, "=")
		if key = strings.TrimSpace(key); !ok {
			return nil, d.errorAt(item.Line, at, "expected KEY=VALUE")
		}
		if first, repeated := d.lines[join(path, key)]; repeated {
			return nil, d.errorAt(item.Line, join(path, key), "is already given on line %d", first)
		}
		pairs[key], d.lines[join(path, key)] = value, item.Line
	}
	return pairs, nil
}

// verbatim reads a value as it was written: 1.10, 0755 and no stay those characters.
func (d *decoder) verbatim(node *yaml.Node, path string) (string, error) {
	node, err := d.visit(node, path)
	switch {
	case err != nil:
		return "", err
	case isNull(node):
		return "", d.errorAt(node.Line, path, `has no value: write "" for an empty one, or put the value in quotes`)
	case node.Kind != yaml.ScalarNode:
		return "", d.mismatch(node, path, "text (put it in quotes if it holds a colon or brackets)")
	}
	return node.Value, nil
}
