package daemon

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/rouse-vm/rouse/internal/specfile"
)

const configFlag = "config"

// rivals are the flags that take each other's place.
var rivals = map[string]string{"listen": "caddyfile", "caddyfile": "listen"}

// ReadConfig gives the flags that the command line left out their values from
// --config. The file's keys are the flags' names, so a new flag needs no code here.
func ReadConfig(flags *pflag.FlagSet) error {
	path, _ := flags.GetString(configFlag)
	if path == "" {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("--config: %w", err)
	}
	defer file.Close()

	var names []string
	given := map[string]bool{}
	flags.VisitAll(func(flag *pflag.Flag) {
		if given[flag.Name] = flag.Changed; !slices.Contains([]string{configFlag, "help", "version"}, flag.Name) {
			names = append(names, flag.Name)
		}
	})
	err = specfile.ReadSettings(path, file, names, func(name string, values []string) error {
		switch rival := rivals[name]; {
		case given[name] || given[rival]:
			return nil
		case flags.Changed(rival):
			return fmt.Errorf("takes the place of %s: give only one", rival)
		}
		return setFlag(flags.Lookup(name), values, filepath.Dir(path))
	})
	if err != nil {
		return fmt.Errorf("--config: %w", err)
	}
	return nil
}

func setFlag(flag *pflag.Flag, values []string, dir string) error {
	if _, takesList := flag.Value.(pflag.SliceValue); !takesList && len(values) != 1 {
		return errors.New("takes a single value, and not a list")
	}
	for _, value := range values {
		value, err := asOnCommandLine(flag, value, dir)
		if err == nil {
			err = flag.Value.Set(value)
		}
		if _, notNumber := errors.AsType[*strconv.NumError](err); notNumber {
			return fmt.Errorf("%.64q is not a whole number", value)
		} else if err != nil {
			return err
		}
	}
	flag.Changed = true
	return nil
}

// asOnCommandLine does what a shell in the file's folder would do for a path.
func asOnCommandLine(flag *pflag.Flag, value, dir string) (string, error) {
	placeholder, _ := pflag.UnquoteUsage(flag)
	switch {
	case flag.Value.Type() == "bool":
		on, err := specfile.ParseBool(value)
		return strconv.FormatBool(on), err
	case !slices.Contains([]string{"DIR", "FILE", "PATH"}, placeholder) || value == "" || filepath.IsAbs(value):
		return value, nil
	case value == "~" || strings.HasPrefix(value, "~/"):
		home, err := os.UserHomeDir()
		return filepath.Join(home, value[1:]), err
	default:
		return filepath.Join(dir, value), nil
	}
}
