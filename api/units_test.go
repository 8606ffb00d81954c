package api_test

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/api"
)

func TestDurationsAreReadAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"2s": 2 * time.Second, "5m": 5 * time.Minute, "7d": 168 * time.Hour, "500ms": 500 * time.Millisecond,
		"1h30m": 90 * time.Minute, "  1h 30 m\t": 90 * time.Minute, "1.5d": 36 * time.Hour, ".5h": 30 * time.Minute,
		"010s": 10 * time.Second, "2H": 2 * time.Hour, "5MS": 5 * time.Millisecond, "0.1ns": 1,
		"none": 0, "None": 0, "0": 0, "0s": 0,
	} {
		if got, err := api.ParseDuration(text); err != nil || time.Duration(got) != want {
			t.Errorf("%q: got %v, %v; want %v", text, got, err, want)
		}
	}
}

func TestABadDurationSaysWhy(t *testing.T) {
	for text, want := range map[string]string{
		"": "not a duration", "5": "like 90s", "-5s": "positive", "1h30": "not a duration", "s": "not a duration",
		"1,5h": "not a duration", "1e3s": "not a duration", "1.2.3s": "not a duration", "1w": "ms, s, m, h or d",
		strings.Repeat("1s", 40): "not a duration", "3M": "minutes or months", "1H30M": "minutes or months",
		"106752d": "the most is 106751d", "106751d106751d": "too long",
	} {
		if got, err := api.ParseDuration(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, %v; want an error with %q", text, got, err, want)
		}
	}
}

func TestDurationsAgreeWithGoAndSurviveJSON(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 2000 {
		want := api.Duration(random.Int64() >> random.IntN(63))
		if got, err := api.ParseDuration(strings.ReplaceAll(time.Duration(want).String(), "µ", "u")); err != nil || got != want {
			t.Fatalf("%v: got %v, %v", time.Duration(want), got, err)
		}
		data, _ := json.Marshal(want)
		var got api.Duration
		if err := json.Unmarshal(data, &got); err != nil || got != want {
			t.Fatalf("%s: got %d, %v; want %d", data, got, err, want)
		}
	}
}

func FuzzDurationReadsWhatItWrites(f *testing.F) {
	for _, seed := range []string{"1h30m", "1.5d", "none", "106751d23h47m16s854ms775us807ns"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		first, err := api.ParseDuration(text)
		if err != nil {
			return
		}
		if again, err := api.ParseDuration(first.String()); err != nil || again != first || first < 0 {
			t.Errorf("%q became %d, then %d, %v", text, first, again, err)
		}
	})
}

func TestSizesArePowersOf1024(t *testing.T) {
	for text, want := range map[string]api.Size{
		"512MiB": 512 << 20, "512m": 512 << 20, "512 MB": 512 << 20, "512Mi": 512 << 20, " 1.5g ": 1536 << 20,
		"1TiB": 1 << 40, "64k": 64 << 10, "4096": 4096, "010": 10, "7B": 7, "0": 0, "0.0001k": 1,
	} {
		if got, err := api.ParseSize(text); err != nil || got != want {
			t.Errorf("%q: got %d, %v; want %d", text, got, err, want)
		}
	}
	for _, text := range []string{"", "MiB", "-1g", "1.5", "1,5g", "1g1m", "1e9", "0x10", "1PiB", "8388608TiB", strings.Repeat("0", 65)} {
		if got, err := api.ParseSize(text); err == nil {
			t.Errorf("%q: got %d", text, got)
		}
	}
}

func TestAWholeSizeIsWrittenInItsLargestUnit(t *testing.T) {
	for size, want := range map[api.Size]string{0: "0B", 1536 * api.MiB: "1536MiB", 1025 * api.GiB: "1025GiB", api.TiB: "1TiB"} {
		if got := size.String(); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestSizeInJSONIsANumberOrText(t *testing.T) {
	for data, want := range map[string]api.Size{`1024`: 1024, `"1GiB"`: api.GiB, `"\u0031k"`: api.KiB, `null`: 7} {
		got := api.Size(7)
		if err := json.Unmarshal([]byte(data), &got); err != nil || got != want {
			t.Errorf("%s: got %d, %v", data, got, err)
		}
	}
	for _, data := range []string{`1.5`, `true`, `[1]`, `"big"`} {
		if json.Unmarshal([]byte(data), new(api.Size)) == nil {
			t.Errorf("%s was accepted", data)
		}
	}
}

func TestAWrittenSizeIsExactUnlessItHasAPoint(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	for range 2000 {
		size := api.Size(random.Int64N(1<<20) >> random.IntN(20) << (10 * random.IntN(4)))
		got, err := api.ParseSize(size.String())
		allowed := 0.0
		if strings.Contains(size.String(), ".") {
			allowed = 0.051 * float64(size)
		}
		if err != nil || math.Abs(float64(got-size)) > allowed {
			t.Fatalf("%d was written %s and read as %d, %v", size, size, got, err)
		}
	}
}

func FuzzSizeIsNeverNegative(f *testing.F) {
	for _, seed := range []string{"512MiB", "1.5g", "8388607.99TiB"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		size, err := api.ParseSize(text)
		if err != nil {
			return
		}
		if again, err := api.ParseSize(fmt.Sprint(int64(size))); err != nil || again != size {
			t.Errorf("%q became %d, then %d, %v", text, size, again, err)
		}
	})
}
