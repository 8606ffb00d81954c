//go:build full

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/assets"
	"github.com/rouse-vm/rouse/internal/testbed"
	"github.com/rouse-vm/rouse/internal/testbed/needs"
)

// mirrorRecipe makes an apt repository of the packages that set-up has unpacked, for a
// `rouse setup` that has no route out.
const mirrorRecipe = `mkdir mirror && cd mirror
package() {
	mkdir -p $1/DEBIAN && chmod 755 $1/DEBIAN
	printf "Package: $1\nVersion: 1\nArchitecture: amd64\nMaintainer: none\nDescription: none\n${2:-}" >$1/DEBIAN/control
	dpkg-deb -Znone --build $1 >/dev/null
	(cat $1/DEBIAN/control; echo "Filename: ./$1.deb"; echo "Size: $(stat -c %s $1.deb)"; echo "SHA256: $(sha256sum <$1.deb | cut -c-64)"; echo) >>Packages
	rm -r $1
}
cp -R "$KERNEL" linux-image-1-cloud-amd64 && package linux-image-1-cloud-amd64
install -D "$BUSYBOX" busybox-static/bin/busybox && package busybox-static
package linux-image-cloud-amd64 'Depends: linux-image-1-cloud-amd64\n'
echo "deb [trusted=yes] copy:$PWD ./" >sources.list
echo "Dir::Etc::SourceList \"$PWD/sources.list\"; Dir::Etc::SourceParts \"$PWD/none\"; Dir::State::status \"/dev/null\";" >apt.conf`

func TestAnInstalledRouseNeedsNoCheckoutAndNoRoot(t *testing.T) {
	needs.Setup(t)
	needs.Programs(t, "git", "make", "dpkg-deb")
	dir := t.TempDir()
	source, err := filepath.Abs("..")
	if err != nil {
		t.Fatal(err)
	}
	run := func(script string) {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), "bash", "-euc", script)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "MAKEFLAGS=", "SOURCE="+source, "KERNEL="+assets.Kernel(), "BUSYBOX="+assets.BusyBox())
		output, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", script, err, output)
		}
	}
	run(`git clone -q "file://$SOURCE" clone && git -C clone tag v0.999.0`)
	run(`make -C clone install PREFIX="$PWD/installed"`)
	run(`make -C clone release`)
	run(`cd clone/dist && sha256sum -c *.sha256 && mkdir ../../unpacked && tar -C ../../unpacked --strip-components=1 -xf rouse-v0.999.0-linux-amd64.tar.gz`)
	run(`grep -q '^==== github.com/caddyserver/caddy/v2' unpacked/share/doc/rouse/THIRD-PARTY && ! grep -qF "$PWD/clone" unpacked/bin/*`)
	run(`diff -r -x THIRD-PARTY installed/share unpacked/share && rm -rf clone`)
	run(mirrorRecipe)
	run(`mkdir -m 777 caches && chmod -R a+rX ..`)

	for _, prefix := range []string{"installed", "unpacked"} {
		t.Run(prefix, func(t *testing.T) {
			user := &testbed.Server{Root: dir, Options: testbed.Options{
				Bin: filepath.Join(dir, prefix, "bin"),
				Env: []string{"PATH=/usr/bin:/bin", "ROUSE_CACHE=" + filepath.Join(dir, "caches", prefix), "APT_CONFIG=" + filepath.Join(dir, "mirror/apt.conf")},
			}}
			if os.Getuid() == 0 {
				user.User = &syscall.Credential{Uid: 65534, Gid: 65534}
			}
			useInstalled(t, user)
		})
	}
}

// useInstalled does what the manual tells a user with an empty cache to do.
func useInstalled(t *testing.T, user *testbed.Server) {
	t.Helper()
	want := func(code int, pattern, program string, args ...string) {
		t.Helper()
		got := testbed.Capture(user.Program(t.Context(), program, args...))
		if got.Code != code || !regexp.MustCompile(pattern).MatchString(got.Stdout+got.Stderr) {
			t.Fatalf("%s %q gave %+v, want %q", program, args, got, pattern)
		}
	}
	for _, program := range []string{"rouse", "roused", "rouse-egress", "rouse-guest"} {
		want(0, fmt.Sprintf(`^%s version v0\.999\.0\n$`, program), program, "--version")
	}
	want(1, "rouse setup", "roused", "--runtime", "microvm")
	want(1, "rouse setup", "rouse", "doctor")
	want(0, "unpacking linux-image", "rouse", "setup")

	user.Args = []string{"--runtime", "microvm", "--config", filepath.Join(user.Bin, "../share/rouse/roused.yaml")}
	s := testbed.NewWith(t, user.Options)
	user = s.Server
	want(0, `roused v0\.999\.0`, "rouse", "doctor")
	want(0, "web", "rouse", "new", "--name", "web", "--memory", "128MiB", "--port", "8080:public", "--",
		"sh", "-c", "echo hello >/tmp/index.html; httpd -f -p 8080 -h /tmp")
	s.Get("web", "/")
	want(0, "web", "rouse", "park", "web")
	if got := s.Get("web", "/"); got.Body != "hello\n" || got.Header.Get("Rouse-Wake") != string(api.DepthWarm) {
		t.Errorf("got %+v", got)
	}
}
