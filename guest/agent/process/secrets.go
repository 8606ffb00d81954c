package process

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/rouse-vm/rouse/guest/protocol"
)

// setSecrets replaces the secrets. Their files follow at Start, which says whose they are.
func (m *Manager) setSecrets(_ context.Context, secrets []protocol.Secret) error {
	for _, secret := range secrets {
		if !filepath.IsLocal(secret.Name) || secret.Name == "." || strings.ContainsAny(secret.Name, "/=\x00") {
			return refuse(protocol.FaultInvalid, "%.64q cannot be the name of a variable and of a file", secret.Name)
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.secrets = secrets
	return nil
}

// writeSecrets makes the folder hold the secrets and no more. The caller holds mu.
func (m *Manager) writeSecrets() error {
	if len(m.secrets) == 0 && !m.mounted {
		return nil
	}
	dir := m.config.SecretsDir
	if err := m.mountSecrets(); err != nil {
		return fmt.Errorf("mount %s for the secrets: %w", dir, err)
	}
	for _, secret := range m.secrets {
		name := filepath.Join(dir, secret.Name)
		if err := errors.Join(os.WriteFile(name, []byte(secret.Value), 0o400), m.giveToOwner(name)); err != nil {
			return fmt.Errorf("deliver a secret: %w", err)
		}
	}
	return nil
}

// mountSecrets leaves an empty folder, which in a guest is not on its disk.
func (m *Manager) mountSecrets() error {
	dir := m.config.SecretsDir
	if m.mounted {
		unmount := func(dir string) error { return syscall.Unmount(dir, syscall.MNT_DETACH) }
		if !m.ownsMachine() {
			unmount = os.RemoveAll
		}
		if err := unmount(dir); err != nil {
			return err
		}
	}
	err := os.MkdirAll(dir, 0o755)
	if err == nil && m.ownsMachine() {
		err = syscall.Mount("secrets", dir, "tmpfs", syscall.MS_NOSUID|syscall.MS_NODEV|syscall.MS_NOEXEC, "mode=755")
	}
	m.mounted = err == nil
	return err
}
