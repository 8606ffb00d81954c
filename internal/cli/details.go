package cli

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/rouse-vm/rouse/api"
)

// details are the rows of a label and a value that describe one object.
type details [][]string

// add adds a row for each value that is not empty.
func (d *details) add(label string, values ...string) {
	for _, value := range values {
		if value != "" {
			*d = append(*d, []string{label + ":", value})
		}
	}
}

// printDetails prints value under --json, and else rows.
func printDetails[T any](a *app, value T, rows details) error {
	if a.json {
		return printJSON(a, value)
	}
	return a.printTable(rows)
}

// unlessZero writes a setting that may be left out.
func unlessZero[T comparable](value T) string {
	if value == *new(T) {
		return ""
	}
	return fmt.Sprint(value)
}

func sortedPairs(pairs map[string]string) []string {
	return each(slices.Sorted(maps.Keys(pairs)), func(key string) string { return key + "=" + pairs[key] })
}

// shellWords writes arguments as a shell would read them.
func shellWords(args []string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=%@:,./"
	return strings.Join(each(args, func(arg string) string {
		if arg != "" && strings.Trim(arg, plain) == "" {
			return arg
		}
		return "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
	}), " ")
}

func localTime(t time.Time) string { return t.Local().Format("2006-01-02 15:04:05 MST") }

// moment writes a time and how far off it is.
func moment(t time.Time) string {
	switch {
	case t.IsZero():
		return ""
	case time.Until(t) > 0:
		return fmt.Sprintf("%s (in %s)", localTime(t), roughly(time.Until(t)))
	default:
		return fmt.Sprintf("%s (%s)", localTime(t), ago(t))
	}
}

func counted(count int, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", count, noun)
}

func yesNo(value bool) string {
	if value {
		return "yes"
	}
	return "no"
}

func networkRows(policy api.NetworkPolicy) details {
	var rows details
	rows.add("Allow out", strings.Join(slices.Concat(policy.AllowOut, policy.AllowOutDomains), ", "))
	rows.add("Deny out", strings.Join(slices.Concat(policy.DenyOut, policy.DenyOutDomains), ", "))
	rows.add("Allow in", strings.Join(policy.AllowIn, ", "))
	return rows
}
