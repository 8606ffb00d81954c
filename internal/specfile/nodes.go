package specfile

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

const (
	nullTag  = "!!null"
	mergeTag = "!!merge"
)

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.ShortTag() == nullTag }

func describe(node *yaml.Node) string {
	switch {
	case node.Kind == yaml.MappingNode:
		return "keys with values"
	case node.Kind == yaml.SequenceNode:
		return "a list"
	case isNull(node):
		return "nothing"
	default:
		return "a single value"
	}
}

func (d *decoder) mismatch(node *yaml.Node, path, want string) error {
	return d.errorAt(node.Line, path, "expected %s, found %s", want, describe(node))
}

// visit follows an alias, and charges the node to the file's budget.
func (d *decoder) visit(node *yaml.Node, path string) (*yaml.Node, error) {
	line := node.Line
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	d.values++
	d.bytes += len(node.Value)
	if d.values > maxValues || d.bytes > int(maxFileSize) {
		return nil, d.errorAt(line, path, "the file holds, or its aliases expand to, over %d values or %s", maxValues, maxFileSize)
	}
	// Elsewhere a tag like !env or !!binary changes the value, so dropping it would misread the file.
	if node.Style&yaml.TaggedStyle != 0 && !slices.Contains(plainTags, node.ShortTag()) {
		return nil, d.errorAt(line, path, "the tag %.64q is not supported: put a value that starts with ! in quotes", node.Tag)
	}
	return node, nil
}

var plainTags = []string{"!!str", "!!int", "!!float", "!!bool", "!!map", "!!seq", nullTag, mergeTag}

// member is one key of a mapping, with its value.
type member struct {
	key   string
	line  int
	value *yaml.Node
}

// members lists a mapping's keys, then those that << merges in and it lacks.
// Keys are the same if fold makes them so.
func (d *decoder) members(mapping *yaml.Node, path string, fold func(string) string, depth int) ([]member, error) {
	if mapping.Kind != yaml.MappingNode {
		return nil, d.mismatch(mapping, path, "keys with values, like key: value")
	}
	var own, merged []member
	seen := map[string]int{}
	for pair := range slices.Chunk(mapping.Content, 2) {
		key, err := d.visit(pair[0], path)
		if err != nil {
			return nil, err
		}
		if key.Kind != yaml.ScalarNode {
			return nil, d.mismatch(key, path, "a key")
		}
		if key.ShortTag() == mergeTag {
			more, err := d.merge(pair[1], path, fold, depth+1)
			if err != nil {
				return nil, err
			}
			merged = append(merged, more...)
			continue
		}
		name := strings.TrimSpace(key.Value)
		if first, repeated := seen[fold(name)]; repeated {
			return nil, d.errorAt(pair[0].Line, join(path, name), "is already given on line %d", first)
		}
		seen[fold(name)] = pair[0].Line
		own = append(own, member{key: name, line: pair[0].Line, value: pair[1]})
	}
	for _, m := range merged {
		if _, overridden := seen[fold(m.key)]; !overridden {
			seen[fold(m.key)] = m.line
			own = append(own, m)
		}
	}
	return own, nil
}

func (d *decoder) merge(node *yaml.Node, path string, fold func(string) string, depth int) ([]member, error) {
	if depth > maxDepth {
		return nil, d.errorAt(node.Line, path, "merges are nested more than %d deep", maxDepth)
	}
	node, err := d.visit(node, path)
	if err != nil {
		return nil, err
	}
	if node.Kind != yaml.SequenceNode {
		return d.members(node, path, fold, depth)
	}
	var all []member
	for _, source := range node.Content {
		more, err := d.merge(source, path, fold, depth+1)
		if err != nil {
			return nil, err
		}
		all = append(all, more...)
	}
	return all, nil
}

func join(path, key string) string {
	if path == "" {
		return key
	}
	return path + "." + key
}
