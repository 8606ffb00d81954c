// Package specfile reads templates, workspace policies and network policies from
// YAML or JSON. It checks their form; whether a value is allowed is for the
// server to say, and File.Locate points its refusal back at the line.
package specfile

import (
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"

	"github.com/rouse-vm/rouse/api"
)

// The limits on a file.
const (
	maxFileSize = api.MiB
	maxDepth    = 32
	// maxValues and maxFileSize also bound what aliases and merges expand to.
	maxValues = 50_000
)

// Document is a kind of file.
type Document interface {
	api.Template | api.Policy | api.Network
}

// File remembers where each field of a document was written.
type File struct {
	name string
	// root is the field that the server knows the whole document as, if any.
	root  string
	lines map[string]int
}

// Read reads one document. name is how errors refer to the file. An error in the
// document is an *api.Error with the field, and with the line in its text.
func Read[T Document](name string, r io.Reader) (T, *File, error) {
	var document, none T
	file := &File{name: name, lines: map[string]int{}}
	if reflect.TypeFor[T]() == reflect.TypeFor[api.Network]() {
		file.root = "network_policy."
	}
	text, err := file.readText(r)
	if err != nil {
		return none, nil, err
	}
	tree, err := file.parse(text)
	if err != nil {
		return none, nil, err
	}
	d := decoder{File: file}
	if err := d.decode(tree, "", reflect.ValueOf(&document).Elem()); err != nil {
		return none, nil, err
	}
	return document, file, nil
}

// Locate adds the file and line to an error about one of the file's fields, or
// about a field left out of one. It returns any other error as it is, as does a
// nil File.
func (f *File) Locate(err error) error {
	problem, ok := errors.AsType[*api.Error](err)
	if !ok || f == nil {
		return err
	}
	field, inFile := strings.CutPrefix(problem.Field, f.root)
	for inFile && field != "" {
		if line, found := f.lines[field]; found {
			located := *problem
			located.Detail = fmt.Sprintf("%s: %s", f.position(line), problem.Detail)
			return &located
		}
		field = field[:max(strings.LastIndexAny(field, ".["), 0)]
	}
	return err
}

func (f *File) position(line int) string { return fmt.Sprintf("%s, line %d", f.name, line) }

// errorAt reports a mistake on a line. field is empty for one in the syntax.
func (f *File) errorAt(line int, field, format string, args ...any) error {
	problem := api.Errorf(api.CodeInvalid, format, args...)
	if field != "" {
		problem = api.Invalid(field, format, args...)
	}
	problem.Detail = fmt.Sprintf("%s: %s", f.position(line), problem.Detail)
	return problem
}
