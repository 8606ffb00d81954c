package e2e

import (
	"bufio"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/internal/testbed"
)

// demo runs the script of `make run` on a server's folder until it has shown
// everything, presses Ctrl-C, and returns what it printed.
func demo(t *testing.T, s *testbed.T) string {
	t.Helper()
	script, err := filepath.Abs("../scripts/run.sh")
	s.Check(err)
	cmd := s.Program(t.Context(), "roused", "--data", s.Data, "--listen", s.Listen, "--api", testbed.FreeAddress())
	cmd.Path, cmd.Env = script, append(cmd.Env, "ROUSE_BIN="+s.Bin)
	output, err := cmd.StdoutPipe()
	s.Check(err)
	cmd.Stderr = cmd.Stdout
	s.Check(cmd.Start())
	defer time.AfterFunc(testbed.Limit, func() { _ = cmd.Process.Kill(); _ = output.Close() }).Stop()

	var printed strings.Builder
	for lines := bufio.NewScanner(io.TeeReader(output, &printed)); lines.Scan(); {
		if strings.HasPrefix(lines.Text(), "The CLI is") {
			s.Check(cmd.Process.Signal(os.Interrupt))
		}
	}
	if err := cmd.Wait(); err != nil {
		t.Fatalf("%v:\n%s", err, &printed)
	}
	return printed.String()
}

func TestTheDemoWakesOneProcessAlsoAfterARestart(t *testing.T) {
	s := testbed.New(t)
	s.Check(s.Stop())
	printed := demo(t, s) + demo(t, s)

	_, started, _ := strings.Cut(regexp.MustCompile(`started at .*`).FindString(printed), "at ")
	visit := func(n string) string { return "visit " + n + " to the process that started at " + started }
	want := []string{visit("1"), "Rouse-Wake: warm", visit("2"), "Rouse-Wake: memory", visit("3"), "Rouse-Wake: warm", visit("4")}
	if got := regexp.MustCompile(`Rouse-Wake: \w+|visit \d.*`).FindAllString(printed, -1); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q, in:\n%s", got, want, printed)
	}
	t.Log(printed)
}
