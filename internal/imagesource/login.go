package imagesource

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/docker/cli/cli/config/configfile"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxLoginFile = 4 << 20

// findLogin returns the user's login for a repository, or authn.Anonymous.
// authn.DefaultKeychain would refuse a file with a BOM, or with a bad entry for
// some other registry, and would miss a host written in another case.
func findLogin(repository name.Repository) (authn.Authenticator, error) {
	for _, path := range loginFiles() {
		file, err := os.Open(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("read your registry logins: %w", err)
		}
		login, err := loginFrom(file, repository)
		_ = file.Close()
		if err != nil {
			return nil, fmt.Errorf("read your registry logins in %s: %w", path, err)
		}
		if login != authn.Anonymous {
			return login, nil
		}
	}
	// With no file at all, DOCKER_AUTH_CONFIG still counts.
	return loginFrom(strings.NewReader(""), repository)
}

// loginFiles lists Docker's file and then Podman's. One that a variable names is the only one.
func loginFiles() []string {
	if dir := os.Getenv("DOCKER_CONFIG"); dir != "" {
		return []string{filepath.Join(dir, "config.json")}
	}
	if path := os.Getenv("REGISTRY_AUTH_FILE"); path != "" {
		return []string{path}
	}
	var paths []string
	if home, err := os.UserHomeDir(); err == nil {
		paths = append(paths, filepath.Join(home, ".docker", "config.json"))
	}
	configDir, _ := os.UserConfigDir()
	for _, dir := range []string{os.Getenv("XDG_RUNTIME_DIR"), configDir} {
		if dir != "" {
			paths = append(paths, filepath.Join(dir, "containers", "auth.json"))
		}
	}
	return paths
}

func loginFrom(r io.Reader, repository name.Repository) (authn.Authenticator, error) {
	logins, err := parseLogins(r)
	if err != nil {
		return nil, err
	}
	for _, key := range []string{repository.Name(), repository.RegistryStr()} {
		found, err := logins.GetAuthConfig(loginKey(key))
		if err != nil {
			return nil, err
		}
		login := authn.AuthConfig{
			Username: found.Username, Password: found.Password, IdentityToken: found.IdentityToken, RegistryToken: found.RegistryToken,
		}
		if auth := strings.TrimSpace(found.Auth); auth != "" {
			pair, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(auth, "="))
			// Made with echo, the pair ends in a newline.
			user, password, ok := strings.Cut(strings.TrimRight(string(pair), "\r\n\x00"), ":")
			if err != nil || !ok {
				return nil, fmt.Errorf(`"auth" for %s must be USER:PASSWORD in base64`, key)
			}
			login.Username, login.Password = user, password
		}
		if login != (authn.AuthConfig{}) {
			return authn.FromConfig(login), nil
		}
	}
	return authn.Anonymous, nil
}

func parseLogins(r io.Reader) (*configfile.ConfigFile, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), maxLoginFile+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxLoginFile {
		return nil, fmt.Errorf("the file is over the limit of %d MiB", maxLoginFile>>20)
	}
	logins := configfile.New("")
	if strings.TrimSpace(string(text)) == "" {
		return logins, nil
	}
	if err := json.Unmarshal(text, logins); err != nil {
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return nil, fmt.Errorf("line %d is not valid JSON: %w", 1+strings.Count(string(text[:syntax.Offset]), "\n"), err)
		}
		return nil, err
	}
	logins.CredentialsStore = strings.TrimSpace(logins.CredentialsStore)
	logins.AuthConfigs, logins.CredentialHelpers = byLoginKey(logins.AuthConfigs), byLoginKey(logins.CredentialHelpers)
	return logins, nil
}

// byLoginKey respells the keys. Among those that become equal, one that needed no change wins.
func byLoginKey[T any](entries map[string]T) map[string]T {
	respelled := map[string]T{}
	for written, entry := range entries {
		key := loginKey(written)
		if _, exact := entries[key]; !exact || written == key {
			respelled[key] = entry
		}
	}
	return respelled
}

func loginKey(host string) string {
	host = strings.ToLower(strings.TrimSpace(host))
	if host == name.DefaultRegistry || host == "docker.io" {
		return authn.DefaultAuthKey
	}
	return host
}
