package keeper

import (
	"errors"
	"fmt"
	"os"
)

// MayHaveRun starts the Refusal of a Restore whose sentry died before it could say how far it got.
const MayHaveRun = "the guest ended as it was restored"

// restoreOptions are what `runsc restore --background` sends.
type restoreOptions struct{ HavePagesFile, Background bool }

// saveOptions are what `runsc checkpoint --leave-running` sends.
type saveOptions struct {
	Metadata struct {
		Compression string `json:"compression"`
	} `json:"metadata"`
	SkipZeroPages bool `json:"app_mf_exclude_committed_zero_pages"`
	HavePagesFile bool `json:"have_pages_file"`
	Resume        bool
}

// start returns once the guest runs. A restored one's pages load behind it, or when it touches them.
func (k *keeper) start(restore bool) error {
	if err := k.describeNetwork(restore); err != nil {
		return err
	}
	if !restore {
		return call(k.sentry, "StartRoot", containerID)
	}
	files, err := k.openCheckpoint(os.Open)
	if err != nil {
		return err
	}
	defer closeAll(files)
	err = call(k.sentry, "Restore", restoreOptions{HavePagesFile: true, Background: true}, files...)
	if old := k.sentry.conn; err == nil {
		// A restored sentry hangs up on all who knew it before.
		defer old.Close()
		err = k.sentry.dial()
	}
	if _, said := errors.AsType[refused](err); err != nil && !said {
		return fmt.Errorf("%s: %w", MayHaveRun, err)
	}
	return err
}

// save makes new files, since the old ones may be shared, or still loading.
func (k *keeper) save() error {
	files, err := k.openCheckpoint(func(path string) (*os.File, error) {
		_ = os.Remove(path)
		return os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o400)
	})
	if err != nil {
		return err
	}
	defer closeAll(files)
	options := saveOptions{SkipZeroPages: true, HavePagesFile: true, Resume: true}
	options.Metadata.Compression = "none"
	return call(k.sentry, "Checkpoint", options, files...)
}

func (k *keeper) openCheckpoint(open func(path string) (*os.File, error)) (files []*os.File, err error) {
	for _, name := range []string{StateFile, IndexFile, PagesFile} {
		file, err := open(k.path(name))
		if err != nil {
			closeAll(files)
			return nil, err
		}
		files = append(files, file)
	}
	return files, nil
}
