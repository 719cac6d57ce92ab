// Package dockerconfig reads the docker command's config.json, and the registry logins that it leads to.
package dockerconfig

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/docker/cli/cli/config/configfile"
	"github.com/docker/cli/cli/config/credentials"
	"github.com/docker/cli/cli/config/types"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// helperPatience leaves a person time to unlock a keychain.
const helperPatience = time.Minute

// Read reads config.json in a folder. With no folder or no file the result is empty.
// After an error it is still usable, if incomplete.
func Read(dir string) (*configfile.ConfigFile, error) {
	config := configfile.New(filepath.Join(dir, "config.json"))
	content, err := os.ReadFile(config.Filename)
	if dir == "" || errors.Is(err, fs.ErrNotExist) {
		return config, nil
	}
	if err == nil {
		err = config.LoadFromReader(bytes.NewReader(bytes.TrimPrefix(content, []byte("\uFEFF"))))
	}
	if err != nil {
		return config, fmt.Errorf("cannot read %s: %w", config.Filename, err)
	}
	if !config.ContainsAuth() {
		config.CredentialsStore = credentials.DetectDefaultStore("")
	}
	return config, nil
}

// Login returns the login for a registry, from the file or its credential helper, or nil if there is none.
func Login(ctx context.Context, config *configfile.ConfigFile, registry string) (*tugv1.Login, error) {
	key := registry
	if registry == "docker.io" {
		key = "https://index.docker.io/v1/"
	}
	ctx, cancel := context.WithTimeoutCause(ctx, helperPatience, errors.New("its credential helper did not answer"))
	defer cancel()
	type answer struct {
		types.AuthConfig
		err error
	}
	// A helper cannot be interrupted, so one that hangs is left behind.
	answered := make(chan answer, 1)
	go func() {
		auth, err := config.GetAuthConfig(key)
		answered <- answer{auth, err}
	}()
	var a answer
	select {
	case a = <-answered:
	case <-ctx.Done():
		a.err = context.Cause(ctx)
	}
	switch {
	case a.err != nil:
		return nil, a.err
	case a.IdentityToken != "":
		return &tugv1.Login{Registry: registry, IdentityToken: a.IdentityToken}, nil
	case a.Password != "":
		return &tugv1.Login{Registry: registry, Username: a.Username, Password: a.Password}, nil
	}
	return nil, nil
}
