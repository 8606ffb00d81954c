package specfile

import (
	"fmt"
	"io"
	"slices"
	"strings"
)

// ReadSettings reads a file whose keys are among names, each with a value or a list of
// values, and gives each to set. Its errors, and those of set, name the line.
func ReadSettings(name string, r io.Reader, names []string, set func(name string, values []string) error) error {
	d := decoder{File: &File{name: name}}
	text, err := d.readText(r)
	if err != nil {
		return err
	}
	tree, err := d.parse(text)
	if err != nil {
		return err
	}
	members, err := d.members(tree, "", foldKey, 0)
	if err != nil {
		return err
	}
	for _, m := range members {
		i := slices.IndexFunc(names, func(name string) bool { return foldKey(name) == foldKey(m.key) })
		if i < 0 {
			return d.errorAt(m.line, fmt.Sprintf("%.64s", m.key), "unknown key: the keys here are %s", strings.Join(names, ", "))
		}
		value, err := d.visit(m.value, names[i])
		if err != nil {
			return err
		}
		var values []string
		for _, item := range items(value) {
			text, err := d.verbatim(item, names[i])
			if err != nil {
				return err
			}
			values = append(values, strings.TrimSpace(text))
		}
		if err := set(names[i], values); err != nil {
			return d.errorAt(m.line, names[i], "%v", err)
		}
	}
	return nil
}
