// Package logging gives the servers their flags for the log.
package logging

import (
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/spf13/pflag"
)

// Options say how much is logged, and in what form. The zero value is text at the info level.
type Options struct{ Format, Level string }

// Register declares the flags.
func (o *Options) Register(flags *pflag.FlagSet) {
	flags.StringVar(&o.Format, "log-format", "text", "write the log to stderr as `text|json`")
	flags.StringVar(&o.Level, "log-level", "info", "log nothing below this level: `debug|info|warn|error`")
}

// Args are the flags that make another server log alike.
func (o Options) Args() []string {
	return []string{"--log-format=" + o.Format, "--log-level=" + o.Level}
}

// Open returns the logger, which it also makes slog's default.
func (o Options) Open() (*slog.Logger, error) {
	var level slog.Level
	if o.Level != "" && level.UnmarshalText([]byte(strings.TrimSpace(o.Level))) != nil {
		return nil, fmt.Errorf("--log-level: must be debug, info, warn or error, not %q", o.Level)
	}
	var handler slog.Handler
	switch options := (&slog.HandlerOptions{Level: level}); strings.ToLower(strings.TrimSpace(o.Format)) {
	case "", "text":
		handler = slog.NewTextHandler(os.Stderr, options)
	case "json":
		handler = slog.NewJSONHandler(os.Stderr, options)
	default:
		return nil, fmt.Errorf("--log-format: must be text or json, not %q", o.Format)
	}
	slog.SetDefault(slog.New(handler))
	return slog.Default(), nil
}
