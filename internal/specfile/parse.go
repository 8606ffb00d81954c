package specfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
	"go.yaml.in/yaml/v4/plugin/loaderlimits"
	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/rouse-vm/rouse/api"
)

// readText returns the file as UTF-8 with Unix line ends.
func (f *File) readText(r io.Reader) (string, error) {
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(r, textunicode.BOMOverride(transform.Nop)), int64(maxFileSize)+1))
	if err != nil {
		return "", fmt.Errorf("reading %s: %w", f.name, err)
	}
	if len(data) > int(maxFileSize) {
		return "", api.Errorf(api.CodeTooLarge, "%s is over %s", f.name, maxFileSize)
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data))
	line := 0
	for content := range strings.Lines(text) {
		if line++; !utf8.ValidString(content) || strings.ContainsRune(content, 0) {
			return "", f.errorAt(line, "", "this is not UTF-8 text: save the file as UTF-8")
		}
	}
	return text, nil
}

// parse returns the file's one document.
func (f *File) parse(text string) (*yaml.Node, error) {
	// YAML is nearly a superset of JSON, but lacks its surrogate pairs.
	if json.Valid([]byte(text)) {
		return f.parseJSON(text)
	}
	loader, err := yaml.NewLoader(strings.NewReader(text), yaml.WithPlugin(loaderlimits.New(loaderlimits.DepthValue(maxDepth))))
	if err != nil {
		return nil, err
	}
	var found *yaml.Node
	for {
		var document yaml.Node
		switch err := loader.Load(&document); {
		case errors.Is(err, io.EOF) && found == nil:
			// An empty policy lifts every ceiling, which a truncated file should not do.
			return nil, f.errorAt(1, "", "the file is empty: write {} if you mean no settings")
		case errors.Is(err, io.EOF):
			return found, nil
		case err != nil:
			return nil, f.syntaxError(text, err)
		case len(document.Content) == 0 || isNull(document.Content[0]):
		case found != nil:
			return nil, f.errorAt(document.Content[0].Line, "", "a second document starts here: a file holds one")
		default:
			found = document.Content[0]
		}
	}
}

func (f *File) syntaxError(text string, err error) error {
	syntax, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return api.Errorf(api.CodeInvalid, "%s is not YAML or JSON: %v", f.name, err)
	}
	line, message := syntax.Mark.Line, syntax.Message
	if syntax.Stage == yaml.ReaderStage {
		line = 1 + strings.Count(text[:max(strings.IndexFunc(text, isStrayControl), 0)], "\n")
	}
	if from := syntax.ContextMark.Line; syntax.ContextMsg != "" && from > 0 && from != line {
		message += fmt.Sprintf(" (%s from line %d)", syntax.ContextMsg, from)
	}
	switch lines := strings.Split(text, "\n"); {
	case line < 1 || line > len(lines):
	case strings.HasPrefix(strings.TrimLeft(lines[line-1], " "), "\t"):
		message += ": indent with spaces, not tabs"
	case strings.HasPrefix(lines[line-1], "```"):
		message += ": remove the lines with ``` around the settings"
	case slices.ContainsFunc(lines[:line], isSlashComment):
		message += ": a comment starts with #, not //"
	case strings.Contains(lines[line-1], "*."):
		message += `: put a wildcard in quotes, like "*.example.com"`
	case strings.Contains(text, ":\u00a0"):
		message += ": a colon has a no-break space (U+00A0) after it, in place of a plain one"
	}
	return f.errorAt(max(line, 1), "", "not valid YAML or JSON: %s", message)
}

func isSlashComment(line string) bool { return strings.HasPrefix(strings.TrimSpace(line), "//") }

func isStrayControl(r rune) bool { return unicode.IsControl(r) && !unicode.IsSpace(r) }

// jsonTree turns valid JSON into the nodes that the YAML parser gives.
type jsonTree struct {
	*File
	text    []byte
	tokens  *json.Decoder
	counted int64 // how much of text line has counted
	line    int
}

func (f *File) parseJSON(text string) (*yaml.Node, error) {
	tree := jsonTree{File: f, text: []byte(text), tokens: json.NewDecoder(strings.NewReader(text)), line: 1}
	tree.tokens.UseNumber()
	return tree.value(0)
}

func (t *jsonTree) value(depth int) (*yaml.Node, error) {
	token, err := t.tokens.Token()
	if err != nil {
		return nil, err
	}
	t.line += bytes.Count(t.text[t.counted:t.tokens.InputOffset()], []byte("\n"))
	t.counted = t.tokens.InputOffset()

	node := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Line: t.line, Value: fmt.Sprint(token)}
	switch token {
	case nil:
		node.Tag, node.Value = nullTag, "null"
		return node, nil
	case json.Delim('{'):
		node.Kind, node.Tag = yaml.MappingNode, "!!map"
	case json.Delim('['):
		node.Kind, node.Tag = yaml.SequenceNode, "!!seq"
	default:
		return node, nil
	}
	if depth == maxDepth {
		return nil, t.errorAt(t.line, "", "nested more than %d deep", maxDepth)
	}
	for t.tokens.More() {
		child, err := t.value(depth + 1)
		if err != nil {
			return nil, err
		}
		node.Content = append(node.Content, child)
	}
	_, err = t.tokens.Token()
	return node, err
}
