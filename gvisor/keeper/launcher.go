package keeper

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// User is what an ordinary user has in place of root's rights.
type User struct {
	// FirstUID and FirstGID start Count subordinate IDs.
	FirstUID, FirstGID, Count int64
	// The paths of programs.
	NewUIDMap, NewGIDMap, Fuse2fs, E2fsck string
}

// mapIDs makes us root in a new user namespace, and gives the subordinate IDs the numbers
// there that guests have under the host's root. So a disk is the same for both.
func (u *User) mapIDs(ctx context.Context, pid int) error {
	run := func(program string, own int, first int64) error {
		args := strings.Fields(fmt.Sprintln(pid, 0, own, 1, firstID, first, u.Count))
		if output, err := exec.CommandContext(ctx, program, args...).CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w: %s", program, err, output)
		}
		return nil
	}
	return errors.Join(run(u.NewUIDMap, os.Geteuid(), u.FirstUID), run(u.NewGIDMap, os.Getegid(), u.FirstGID))
}

// awaitIDs starts the program again after mapIDs, since only an exec gives it root's capabilities.
func awaitIDs() error {
	if size, _ := unix.Read(leashFD, make([]byte, 1)); size != 1 {
		return errors.New("roused has let go of this spare")
	}
	return syscall.Exec(fdPath(programFD), []string{Name, stageLauncher, os.Args[2]}, os.Environ())
}

// launch runs an ordinary user's keeper, and beside it the fuse2fs that serves its disk.
//
// fuse2fs keeps no journal, so it must not be killed with the keeper's PID namespace. Out here
// it gets SIGTERM, whichever of us ends first, and leaves the disk whole.
func launch(user User) error {
	// Our children get their signals when the thread that started them ends.
	runtime.LockOSThread()
	_ = os.WriteFile("/proc/self/comm", []byte("rouse-launcher"), 0)
	conn, theirs, err := socketPair()
	if err != nil {
		return err
	}
	mounts, err := os.Open("/proc/self/mountinfo")
	if err != nil {
		return err
	}
	files := []*os.File{os.NewFile(leashFD, "leash"), os.NewFile(programFD, "program"), theirs}
	keeper := command(stageKeeper, os.Args[2], files...)
	keeper.Stderr, keeper.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID, Pdeathsig: unix.SIGKILL}
	if err := keeper.Start(); err != nil {
		return err
	}
	closeAll(files)
	ended := make(chan error, 2)
	go func() { ended <- fmt.Errorf("the keeper ended: %w", keeper.Wait()) }()
	if name, files, _ := hear(conn); len(files) == 1 {
		_ = answer(conn, user.serveDisk(files[0], "./"+string(name), mounts, ended))
	}
	return <-ended
}

// serveDisk returns once the disk is mounted. ended learns when it no longer is.
func (u *User) serveDisk(dir *os.File, name string, mounts *os.File, ended chan<- error) error {
	// The keeper's /proc has taken the place of ours, so the folder has no path.
	if err := dir.Chdir(); err != nil {
		return err
	}
	disk, err := lockDisk(name)
	if err != nil {
		return err
	}
	defer disk.Close()
	output := new(strings.Builder)
	prepare := func(program string, args ...string) *exec.Cmd {
		output.Reset()
		return &exec.Cmd{
			Path: program, Args: append([]string{program}, args...), Env: []string{}, Stdout: output, Stderr: output,
			ExtraFiles: []*os.File{disk}, SysProcAttr: &syscall.SysProcAttr{Pdeathsig: unix.SIGTERM},
		}
	}
	// It does nothing to a disk that was unmounted, and its statuses up to 3 say that it has mended one.
	check := prepare(u.E2fsck, "-y", name)
	if err := check.Run(); err != nil && (check.ProcessState == nil || uint(check.ProcessState.ExitCode()) > 3) {
		return fmt.Errorf("check the disk: %w: %.400s", err, output)
	}
	// gVisor has checked the guest's rights, so fuse2fs is to let it do anything.
	server := prepare(u.Fuse2fs, name, diskDir, "-f", "-s", "-o", "fakeroot,allow_other,big_writes,noatime,nosuid,nodev,attr_timeout=0")
	changed := []unix.PollFd{{Fd: int32(mounts.Fd()), Events: unix.POLLPRI}}
	if err := server.Start(); err != nil {
		return err
	}
	gone := make(chan error, 1)
	go func() { gone <- fmt.Errorf("fuse2fs ended: %w: %.400s", server.Wait(), output) }()
	for {
		var disk unix.Statfs_t
		if unix.Statfs(diskDir, &disk) == nil && disk.Type == unix.FUSE_SUPER_MAGIC {
			go func() { ended <- <-gone }()
			return nil
		}
		select {
		case err := <-gone:
			return err
		default:
			_, _ = unix.Poll(changed, 100)
		}
	}
}

// askForDisk has the launcher mount the disk.
func (k *keeper) askForDisk() error {
	conn, err := connOf(launcherFD)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := say(conn, []byte(k.Disk), k.dir); err != nil {
		return err
	}
	_, err = await(context.Background(), conn)
	return err
}
