package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/rouse-vm/rouse/api"
)

// printable writes control characters, direction overrides and invalid bytes as
// escapes, so that text from a user or a guest cannot drive the terminal.
func printable(text string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if unicode.IsGraphic(r) && (r != utf8.RuneError || size > 1) {
			out.WriteString(text[:size])
		} else {
			out.WriteString(strings.Trim(strconv.Quote(text[:size]), `"`))
		}
		text = text[size:]
	}
	return out.String()
}

// printableLines is printable for text that keeps its line breaks. Each line
// after the first is indented, so that none can pass for a line of ours.
func printableLines(text, indent string) string {
	lines := strings.Split(strings.TrimRight(text, "\r\n"), "\n")
	for i, line := range lines {
		lines[i] = printable(strings.TrimSuffix(line, "\r"))
	}
	return strings.Join(lines, "\n"+indent)
}

// printf prints one line of results.
func (a *app) printf(format string, args ...any) error {
	_, err := fmt.Fprintln(a.stdout, printable(fmt.Sprintf(format, args...)))
	return err
}

// notef prints one line to stderr.
func (a *app) notef(format string, args ...any) {
	fmt.Fprintln(a.stderr, printable(fmt.Sprintf(format, args...)))
}

func printJSON[T any](a *app, value T) error { return writeJSON(a.stdout, value, "  ") }

// writeJSON also escapes the unprintable characters that JSON allows. Without an
// indent it writes one line.
func writeJSON[T any](w io.Writer, value T, indent string) error {
	var encoded, out strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetIndent("", indent)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	for _, r := range encoded.String() {
		if r == '\n' || unicode.IsGraphic(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	_, err := io.WriteString(w, out.String())
	return err
}

// printResult prints value under --json, and else one line.
func printResult[T any](a *app, value T, format string, args ...any) error {
	if a.json {
		return printJSON(a, value)
	}
	return a.printf(format, args...)
}

// printList prints an array under --json, and else a table.
func printList[T any](a *app, items []T, header []string, row func(T) []string) error {
	if a.json {
		return printJSON(a, append([]T{}, items...))
	}
	rows := [][]string{header}
	for _, item := range items {
		rows = append(rows, row(item))
	}
	return a.printTable(rows)
}

// printTable aligns rows. An empty cell becomes a dash, so that columns can be cut by spaces.
func (a *app) printTable(rows [][]string) error {
	table := tabwriter.NewWriter(a.stdout, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = cmp.Or(printable(cell), "-")
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}

// ago writes the time since t in its largest unit.
func ago(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return roughly(time.Since(t)) + " ago"
}

func roughly(d time.Duration) string {
	for _, unit := range []time.Duration{24 * time.Hour, time.Hour, time.Minute, time.Second} {
		if d >= unit {
			return api.Duration(d.Round(unit)).String()
		}
	}
	return "0s"
}

// terminal returns the descriptor of stream if it is a terminal.
func terminal[S any](stream S) (fd int, ok bool) {
	file, ok := any(stream).(*os.File)
	if !ok {
		return 0, false
	}
	return int(file.Fd()), term.IsTerminal(int(file.Fd()))
}
