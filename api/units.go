package api

import (
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"
	"time"
)

// maxUnitText bounds the text of a duration or a size, and so the work of parsing it.
const maxUnitText = 64

// Duration is a length of time, written like 2s, 5m or 7d. Zero is written "none".
type Duration time.Duration

const day = 24 * time.Hour

// durationUnits is in the order that String writes them.
var durationUnits = []struct {
	name   string
	length time.Duration
}{
	{"d", day}, {"h", time.Hour}, {"m", time.Minute}, {"s", time.Second},
	{"ms", time.Millisecond}, {"us", time.Microsecond}, {"ns", time.Nanosecond},
}

// ParseDuration reads text like 500ms, 90s, 1h30m, 1.5d or none.
func ParseDuration(text string) (Duration, error) {
	rest := strings.ToLower(strings.TrimSpace(text))
	if rest == "none" || rest == "0" {
		return 0, nil
	}
	malformed := fmt.Errorf("%.64q is not a duration: write a positive number with ms, s, m, h or d, like 90s or 1h30m, or none", text)
	if rest == "" || len(rest) > maxUnitText {
		return 0, malformed
	}
	var total int64
	for rest != "" {
		var number *big.Rat
		var name string
		number, name, rest = cutQuantity(rest)
		unit := durationUnit(name)
		if number == nil || unit == 0 {
			return 0, malformed
		}
		part, ok := scale(number, int64(unit))
		if !ok || part > math.MaxInt64-total {
			return 0, fmt.Errorf("%q is too long: the most is %dd", text, math.MaxInt64/day)
		}
		total += part
	}
	// A wrong guess would remove a sandbox early.
	if strings.Count(strings.ReplaceAll(text, "Ms", "ms"), "M") > strings.Count(text, "MS") {
		return 0, fmt.Errorf("%q could mean minutes or months: write m for minutes, or a number of days with d", text)
	}
	return Duration(total), nil
}

func durationUnit(name string) time.Duration {
	for _, unit := range durationUnits {
		if unit.name == name {
			return unit.length
		}
	}
	return 0
}

// String writes d exactly, in a form that ParseDuration reads.
func (d Duration) String() string {
	if d == 0 {
		return "none"
	}
	left := time.Duration(d)
	if left < 0 {
		return left.String()
	}
	var text strings.Builder
	for _, unit := range durationUnits {
		if left >= unit.length {
			fmt.Fprintf(&text, "%d%s", left/unit.length, unit.name)
			left %= unit.length
		}
	}
	return text.String()
}

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error { return d.Set(string(text)) }

// Set makes a Duration a command-line flag.
func (d *Duration) Set(text string) error {
	parsed, err := ParseDuration(text)
	if err == nil {
		*d = parsed
	}
	return err
}

// Type names the flag's value in help text.
func (Duration) Type() string { return "DURATION" }

// Size is a number of bytes. It is sent as a number, and also read from text like 512MiB.
type Size int64

// Units of Size.
const (
	KiB Size = 1 << (10 * (iota + 1))
	MiB
	GiB
	TiB
)

var sizeUnits = map[string]Size{
	"": 1, "b": 1,
	"k": KiB, "kb": KiB, "ki": KiB, "kib": KiB,
	"m": MiB, "mb": MiB, "mi": MiB, "mib": MiB,
	"g": GiB, "gb": GiB, "gi": GiB, "gib": GiB,
	"t": TiB, "tb": TiB, "ti": TiB, "tib": TiB,
}

// ParseSize reads text like 512MiB or 1.5g. As in Docker, every unit is a power
// of 1024, and a bare number counts bytes.
func ParseSize(text string) (Size, error) {
	malformed := fmt.Errorf("%.64q is not a size: write a positive number with KiB, MiB or GiB, like 512MiB", text)
	clean := strings.ToLower(strings.TrimSpace(text))
	if len(clean) > maxUnitText {
		return 0, malformed
	}
	number, name, rest := cutQuantity(clean)
	unit, known := sizeUnits[name]
	if number == nil || !known || rest != "" || unit == 1 && !number.IsInt() {
		return 0, malformed
	}
	bytes, ok := scale(number, int64(unit))
	if !ok {
		return 0, fmt.Errorf("%q is too large: the most is %dTiB", text, math.MaxInt64/TiB)
	}
	return Size(bytes), nil
}

// String writes s for people. A whole number of its unit is exact; a figure with
// a decimal point is rounded.
func (s Size) String() string {
	switch {
	case s < KiB:
		return fmt.Sprintf("%dB", s)
	case s%TiB == 0:
		return fmt.Sprintf("%dTiB", s/TiB)
	case s%GiB == 0:
		return fmt.Sprintf("%dGiB", s/GiB)
	case s%MiB == 0:
		return fmt.Sprintf("%dMiB", s/MiB)
	case s > GiB:
		return fmt.Sprintf("%.1fGiB", float64(s)/float64(GiB))
	case s > MiB:
		return fmt.Sprintf("%.1fMiB", float64(s)/float64(MiB))
	case s%KiB == 0:
		return fmt.Sprintf("%dKiB", s/KiB)
	default:
		return fmt.Sprintf("%.1fKiB", float64(s)/float64(KiB))
	}
}

// UnmarshalJSON reads a number of bytes, or a string that ParseSize reads.
func (s *Size) UnmarshalJSON(data []byte) error {
	text := string(data)
	if text == "null" {
		return nil
	}
	if bytes, err := strconv.ParseInt(text, 10, 64); err == nil {
		*s = Size(bytes)
		return nil
	}
	if strings.HasPrefix(text, `"`) {
		if err := json.Unmarshal(data, &text); err != nil {
			return err
		}
	}
	return s.Set(text)
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Size) UnmarshalText(text []byte) error { return s.Set(string(text)) }

// Set makes a Size a command-line flag.
func (s *Size) Set(text string) error {
	parsed, err := ParseSize(text)
	if err == nil {
		*s = parsed
	}
	return err
}

// Type names the flag's value in help text.
func (Size) Type() string { return "SIZE" }

// cutQuantity takes a decimal number and the letters after it off the front of
// lower-case text. The number is nil if there is none.
func cutQuantity(text string) (number *big.Rat, unit, rest string) {
	afterNumber := strings.TrimLeft(text, "0123456789.")
	number, _ = new(big.Rat).SetString(text[:len(text)-len(afterNumber)])
	afterNumber = strings.TrimSpace(afterNumber)
	rest = strings.TrimLeft(afterNumber, "abcdefghijklmnopqrstuvwxyz")
	return number, afterNumber[:len(afterNumber)-len(rest)], strings.TrimSpace(rest)
}

// scale multiplies and rounds up, so that a tiny quantity never turns into
// zero, which means "unset". It reports whether the result fits.
func scale(number *big.Rat, unit int64) (int64, bool) {
	product := new(big.Int).Mul(number.Num(), big.NewInt(unit))
	whole, remainder := product.QuoRem(product, number.Denom(), new(big.Int))
	whole.Add(whole, big.NewInt(int64(remainder.Sign())))
	return whole.Int64(), whole.IsInt64()
}
