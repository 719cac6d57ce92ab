package tugctl

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"google.golang.org/grpc/metadata"

	"github.com/tugctl/tug/internal/cli"
	"github.com/tugctl/tug/internal/link"
	"github.com/tugctl/tug/internal/pki"
)

// stateFolders is a variable so that tests never read this machine's own.
var stateFolders = cli.StateFolders

// credential returns the credential to use, and its path.
func (a *app) credential() (*pki.Credential, string, error) {
	path, namedBy := a.credentialPath, "--config"
	if path == "" {
		path, namedBy = os.Getenv("TUG_CONFIG"), "TUG_CONFIG"
	}
	if path == "" {
		var err error
		if path, err = findCredential(stateFolders()); err != nil {
			return nil, "", err
		}
	}
	credential, err := pki.LoadCredential(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%s names %s, which does not exist; a controller writes admin.yaml in its data folder once it has started", namedBy, path)
	} else if errors.Is(err, fs.ErrPermission) {
		err = fmt.Errorf("cannot read the credential %s: permission denied; run tugctl with sudo, or set TUG_CONFIG to a copy of admin.yaml that you own", path)
	} else if failure, ok := errors.AsType[*fs.PathError](err); ok {
		err = fmt.Errorf("cannot read the credential %s: %w; name a controller's admin.yaml", path, failure.Err)
	}
	return credential, path, err
}

// rememberAddresses saves what a header says of the controllers in a credential
// file. One that is read-only, shared, a link or another user's stays as it is.
func rememberAddresses(path string, header metadata.MD) {
	if file, err := os.Lstat(path); err != nil || !replaceable(file) {
		return
	}
	// The command may have run for long, and a controller may have renewed the file meanwhile.
	credential, err := pki.LoadCredential(path)
	if err != nil {
		return
	}
	if addresses := learnt(credential.Addresses, header[link.AddressesHeader], header[link.FormerHeader]); !slices.Equal(addresses, credential.Addresses) {
		credential.Addresses = addresses
		_ = credential.Save(path) // The next command tries again.
	}
}

// findCredential returns the one admin.yaml in the first state folder that has
// any. Failing that, it returns a path that is closed to this user.
func findCredential(folders []string) (string, error) {
	var closed string
	for _, folder := range folders {
		var found []string
		for _, dataDir := range []string{cli.ControllerFolder, cli.DevFolder} {
			path := filepath.Join(folder, dataDir, "admin.yaml")
			if _, err := os.Stat(path); err == nil {
				found = append(found, path)
			} else if errors.Is(err, fs.ErrPermission) {
				closed = cmp.Or(closed, path)
			}
		}
		if len(found) > 1 {
			return "", fmt.Errorf("this machine has two clusters, with the credentials %s; choose one with --config or TUG_CONFIG", strings.Join(found, " and "))
		} else if len(found) == 1 {
			return found[0], nil
		}
	}
	if closed != "" {
		return closed, nil
	}
	return "", errors.New("found no credential for a cluster; start one here with `tugd dev`, or set TUG_CONFIG or --config to the admin.yaml in a controller's data folder")
}
