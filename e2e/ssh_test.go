package e2e

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"golang.org/x/net/proxy"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/ignite/image/imagetest"
	"github.com/rouse-vm/rouse/internal/testbed"
	"github.com/rouse-vm/rouse/internal/testbed/needs"
)

// sshUser runs OpenSSH's programs in a folder, with a config that rouse printed.
type sshUser struct {
	tunnelRig
	dir, config, token string
}

func (r tunnelRig) sshWith(config string) sshUser {
	r.t.Helper()
	needs.Programs(r.t, "ssh", "scp", "sftp")
	u := sshUser{r, r.t.TempDir(), filepath.Join(r.t.TempDir(), "config"), r.Token}
	r.Check(os.WriteFile(u.config, []byte(config), 0o600))
	return u
}

func (u sshUser) command(program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(u.t.Context(), program, append([]string{"-F", u.config}, args...)...)
	cmd.Dir, cmd.WaitDelay = u.dir, 5*time.Second
	cmd.Env = append(os.Environ(), "ROUSE_API="+u.API, "ROUSE_TOKEN="+u.token, "SHELL=/bin/sh")
	return cmd
}

func (u sshUser) try(input, program string, args ...string) testbed.Result {
	cmd := u.command(program, args...)
	cmd.Stdin = strings.NewReader(input)
	return testbed.Capture(cmd)
}

// run needs a program to succeed, and returns its output.
func (u sshUser) run(input, program string, args ...string) string {
	u.t.Helper()
	got := u.try(input, program, args...)
	if got.Code != 0 {
		u.t.Fatalf("%s %q gave %+v", program, args, got)
	}
	return got.Stdout
}

func (u sshUser) wantFailure(text, program string, args ...string) {
	u.t.Helper()
	if got := u.try("", program, args...); got.Code == 0 || !strings.Contains(got.Stderr, text) {
		u.t.Errorf("%s %q gave %+v, want %q", program, args, got, text)
	}
}

// background runs ssh -N until an address that it should listen on does.
func (u sshUser) background(address string, args ...string) *exec.Cmd {
	u.t.Helper()
	cmd := u.command("ssh", append([]string{"-N", "-o", "ExitOnForwardFailure=yes"}, args...)...)
	u.Check(cmd.Start())
	u.t.Cleanup(func() { _ = cmd.Wait() })
	u.Eventually("ssh listens", func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
	return cmd
}

func TestSSHRunsCommandsAsAnSSHServerWould(t *testing.T) {
	r := sharedTunnels(t)
	request := tunnelBox()
	request.Env = api.Env{"GREETING": "hello"}
	sb := r.Create(request).ID
	u, host := r.sshWith(r.Run("ssh-config", sb)), sb+".rouse"
	r.Park(sb)

	got := u.try("typed", "ssh", "-o", "SetEnv=SENT=yes", host, `cat; echo " $GREETING $SENT $USER $PWD"; echo oops >&2; exit 7`)
	if want := (testbed.Result{Stdout: "typed hello yes root /root\n", Stderr: "oops\n", Code: 7}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	wantText(t, u.run("", "ssh", "nobody@"+host, "id -u; echo \xff\xfe"), "65534\n\xff\xfe\n")
	// Editors start their server by piping a script into a shell with no terminal.
	wantText(t, u.run("tty || true\necho $0\n", "ssh", "-T", host), "not a tty\n-sh\n")
	u.wantFailure(`there is no user "ghost"`, "ssh", "ghost@"+host, "true")
	u.wantFailure("subsystem request failed", "ssh", "-s", host, "netconf")
	if got := u.try("", "ssh", host, "kill -9 $$"); got.Code != 137 {
		t.Errorf("a killed command gave %+v", got)
	}

	large := u.command("ssh", host, "wc -c")
	large.Stdin = seededBytes(8 * api.MiB)
	wantText(t, testbed.Capture(large).Stdout, "8388608\n")

	// As in `ssh HOST yes | head -1`.
	endless := u.command("ssh", host, "yes")
	output, err := endless.StdoutPipe()
	r.Check(errors.Join(err, endless.Start()))
	_, err = io.CopyN(io.Discard, output, 2)
	r.Check(errors.Join(err, output.Close()))
	defer time.AfterFunc(testbed.Limit, func() { _ = endless.Process.Kill() }).Stop()
	if _ = endless.Wait(); endless.ProcessState.ExitCode() != 128+int(syscall.SIGPIPE) {
		t.Errorf("a command whose reader had gone ended with %v", endless.ProcessState)
	}
	r.awaitInFlight(sb, 0)
}

func TestRouseSSHGivesATerminalAndEndsWithAPark(t *testing.T) {
	needs.Programs(t, "ssh")
	r := sharedTunnels(t)
	sb := r.Create(tunnelBox()).ID
	wantText(t, r.Run("ssh", "nobody@"+sb, "--", "id", "-u"), "65534\n")
	wantText(t, r.Run("ssh", sb, "-l", "nobody", "id -u"), "65534\n")
	wantExit(t, r.T, 3, "", "ssh", sb, "exit 3")
	wantExit(t, r.T, 125, "notFound", "ssh", "no-such-sandbox")

	cli := startCLIOnTerminal(t, r.T, "ssh", sb)
	cli.expect("# ")
	cli.say("echo $TERM $(stty size)\r")
	cli.expect("xterm-kitty 30 100")
	r.Check(pty.Setsize(cli.screen, &pty.Winsize{Rows: 40, Cols: 120}))
	cli.say("until [ \"$(stty size)\" = '40 120' ]; do sleep 0.1; done; echo re''sized; sleep 1000\r")
	cli.expect("resized")
	r.Eventually("sleep runs", func() bool { return strings.Contains(runScript(r.T, sb, "ps"), "sleep 1000") })
	cli.say("\x03")
	cli.say("echo inter''rupted; sleep 2000\r")
	cli.expect("interrupted")

	r.Park(sb)
	cli.finish(255)
	r.Eventually("the session's processes have ended", func() bool { return !strings.Contains(runScript(r.T, sb, "ps"), "sleep 2000") })
}

func TestSCPAndSFTPCopyWithTheUsersRights(t *testing.T) {
	r := sharedTunnels(t)
	sb := r.Create(tunnelBox()).ID
	u, host := r.sshWith(r.Run("ssh-config")), sb+".rouse"
	content, err := io.ReadAll(seededBytes(4 * api.MiB))
	r.Check(errors.Join(err, os.MkdirAll(u.dir+"/tree/empty dir", 0o755),
		os.WriteFile(u.dir+"/tree/large", content, 0o751), os.WriteFile(u.dir+"/tree/it's; $odd", nil, 0o600),
		os.WriteFile(u.dir+"/half", content[:len(content)/2], 0o644), os.Chtimes(u.dir+"/tree/large", time.Time{}, time.Unix(1e9, 0))))
	sum := fmt.Sprintf("%x  -\n", sha256.Sum256(content))

	u.run("", "scp", "-rp", "tree", host+":")
	wantText(t, runScript(r.T, sb, "cd /root/tree; ls; stat -c '%a %Y' large; sha256sum < large"), "empty dir\nit's; $odd\nlarge\n751 1000000000\n"+sum)
	u.run("", "scp", "-r", host+":tree", "back")
	if back, err := os.ReadFile(u.dir + "/back/large"); err != nil || string(back) != string(content) {
		t.Errorf("the file came back changed: %v", err)
	}

	listing := u.run("mkdir /tmp/d\ncd /tmp/d\nput half part\nreput tree/large part\nrename part whole\nchmod 640 whole\n"+
		"ln -s whole link\nput half gone\nrm gone\nls -1\n", "sftp", "-q", "-b", "-", "nobody@"+host)
	if !strings.HasSuffix(listing, "ls -1\nlink\nwhole\n") {
		t.Errorf("sftp printed %q", listing)
	}
	wantText(t, runScript(r.T, sb, "cd /tmp/d; stat -c '%a %u' whole; sha256sum < link"), "640 65534\n"+sum)
	u.wantFailure("Permission denied", "scp", "half", "nobody@"+host+":/etc/passwd")
	u.wantFailure("No such file", "scp", host+":/missing", ".")
}

func TestSFTPNeedsNothingOfTheImage(t *testing.T) {
	r := sharedTunnels(t)
	importShellLess(t, r.T, "sftp-bare", imagetest.Dir("drop").WithMode(0o777))
	sb := r.Create(smallSandboxOf("sftp-bare")).ID
	u := r.sshWith(r.Run("ssh-config", sb))
	r.Check(os.WriteFile(u.dir+"/note", []byte("no shell here"), 0o644))
	u.run("", "scp", "note", sb+".rouse:drop")
	wantText(t, r.Run("file", "read", sb, "/drop/note"), "no shell here")
	u.wantFailure(`cannot run "/bin/sh"`, "ssh", sb+".rouse", "true")
}

func TestSSHForwardsToTheSandboxsLoopbackOnly(t *testing.T) {
	r := sharedTunnels(t)
	sb := r.Create(tunnelBox()).ID
	u, host := r.sshWith(r.Run("ssh-config", sb)), sb+".rouse"
	app, sum, socks := testbed.FreeAddress(), testbed.FreeAddress(), testbed.FreeAddress()
	ssh := u.background(socks, "-L", app+":localhost:8080", "-L", sum+":127.0.0.1:9000", "-D", socks, host)

	wantText(t, r.askOnce(app, "/count"), "1")
	r.wantLateReply(r.connect(sum))
	dialer, err := proxy.SOCKS5("tcp", socks, nil, proxy.Direct)
	r.Check(err)
	conn, err := dialer.Dial("tcp", "127.0.0.1:8080")
	r.Check(err)
	defer conn.Close()
	wantText(t, r.ask(conn, "/count"), "2")

	u.wantFailure("only to a port on the sandbox's own localhost", "ssh", "-W", "elsewhere.invalid:8080", host)
	u.wantFailure("remote port forwarding failed", "ssh", "-N", "-o", "ExitOnForwardFailure=yes", "-R", "9999:"+app, host)
	r.Check(ssh.Process.Kill())
	r.awaitInFlight(sb, 0)
}

func TestSSHPinsEachSandboxsOwnHostKey(t *testing.T) {
	r := sharedTunnels(t)
	request := tunnelBox()
	request.Name = "pinned"
	parent := r.Create(request)
	child := r.Sandbox(r.Done(r.Client.Fork(t.Context(), parent.ID, api.ForkRequest{}, "")).Children[0].SandboxID)
	r.RemoveLater(child.ID)
	config := r.Run("ssh-config", "pinned")
	if !strings.Contains(config, parent.SSHHostKey) || strings.Contains(config, r.Token) {
		t.Fatalf("the entry is:\n%s", config)
	}
	r.ParkCold(parent.ID)
	wantText(t, r.sshWith(config).run("", "ssh", "pinned.rouse", "hostname"), parent.ID+"\n")
	r.sshWith(strings.ReplaceAll(config, parent.ID, child.ID)).wantFailure("Host key verification failed", "ssh", "pinned.rouse", "true")

	// The name passes on. Only the entry for all sandboxes follows it.
	r.Run("rm", parent.ID)
	r.Run("rename", child.ID, "pinned")
	r.sshWith(config).wantFailure(string(api.CodeRemoved), "ssh", "pinned.rouse", "true")
	wantText(t, r.sshWith(r.Run("ssh-config")).run("", "ssh", "pinned.rouse", "hostname"), child.ID+"\n")
}

func TestSSHConfigKeepsPathsAndNamesAsText(t *testing.T) {
	r := sharedTunnels(t)
	sb := r.Create(tunnelBox()).ID
	odd := filepath.Join(t.TempDir(), `it's "100%h" $HOME #\ `)
	program, err := os.ReadFile(filepath.Join(r.Bin, "rouse"))
	// While a fork elsewhere holds a file open for writing, it cannot be run.
	syscall.ForkLock.RLock()
	err = errors.Join(err, os.Mkdir(odd, 0o755), os.WriteFile(odd+"/rouse", program, 0o755))
	syscall.ForkLock.RUnlock()
	r.Check(err)
	u := r.sshWith(testbed.Capture(exec.CommandContext(t.Context(), odd+"/rouse", "ssh-config")).Stdout)
	wantText(t, u.run("", "ssh", sb+".rouse", "hostname"), sb+"\n")
	u.wantFailure(`there is no sandbox "*"`, "ssh", "*.rouse", "true")
}
