package ignite

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestTheVMMIsConfined(t *testing.T) {
	_, b := running(t, 0)
	proc := fmt.Sprintf("/proc/%d/", b.Driver.VM(b.Key).(*vm).PID())
	read := func(name string) string {
		text, err := os.ReadFile(proc + name)
		must(t, err)
		return string(text)
	}
	field := func(file, name string) []string {
		_, rest, _ := strings.Cut("\n"+read(file), "\n"+name+":")
		line, _, _ := strings.Cut(rest, "\n")
		return strings.Fields(line)
	}

	t.Run("it has no privilege", func(t *testing.T) {
		for _, name := range []string{"Uid", "Gid", "Groups"} {
			if ids := field("status", name); slices.Contains(ids, "0") {
				t.Errorf("%s is %v", name, ids)
			}
		}
		const none = "0000000000000000"
		for name, want := range map[string]string{"CapEff": none, "CapPrm": none, "CapAmb": none, "NoNewPrivs": "1", "Seccomp": "2"} {
			if got := field("status", name); !slices.Equal(got, []string{want}) {
				t.Errorf("%s is %v, want %s", name, got, want)
			}
		}
	})

	t.Run("it shares no namespace and has no network", func(t *testing.T) {
		for _, kind := range []string{"user", "mnt", "pid", "net", "ipc", "uts"} {
			own, _ := os.Readlink("/proc/self/ns/" + kind)
			if its, err := os.Readlink(proc + "ns/" + kind); err != nil || its == own {
				t.Errorf("its %s namespace is %s, and ours %s: %v", kind, its, own, err)
			}
		}
		if routes := strings.Count(read("net/route"), "\n"); routes > 1 {
			t.Errorf("it has routes:\n%s", read("net/route"))
		}
	})

	t.Run("it sees only the system's programs, read-only", func(t *testing.T) {
		entries, err := os.ReadDir(proc + "root")
		must(t, err)
		for _, entry := range entries {
			if !slices.Contains([]string{"usr", "lib", "lib64", "etc", "dev"}, entry.Name()) {
				t.Errorf("it sees /%s", entry.Name())
			}
		}
		if _, err := os.Stat(proc + "root/etc/passwd"); err == nil {
			t.Error("it sees /etc/passwd")
		}
		for line := range strings.Lines(read("mountinfo")) {
			if options := strings.Fields(line)[5]; !strings.HasPrefix(options, "ro,") {
				t.Errorf("it has a writable mount: %s", line)
			}
		}
	})

	t.Run("it can write no file but its own disk and lock", func(t *testing.T) {
		own := b.Folder()
		entries, err := os.ReadDir(proc + "fd")
		must(t, err)
		var writable []string
		for _, entry := range entries {
			target, _ := os.Readlink(proc + "fd/" + entry.Name())
			flags, err := strconv.ParseUint(field("fdinfo/"+entry.Name(), "flags")[0], 8, 32)
			must(t, err)
			if flags&unix.O_ACCMODE != unix.O_RDONLY && strings.HasPrefix(target, "/") && !strings.HasPrefix(target, "/dev/") {
				writable = append(writable, target)
			}
		}
		slices.Sort(writable)
		if want := []string{own.Disk(), own.Path("vmm.lock")}; !slices.Equal(slices.Compact(writable), want) {
			t.Errorf("it can write %v, want %v", writable, want)
		}
	})
}
