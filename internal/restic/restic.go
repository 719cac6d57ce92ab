// Package restic runs the restic program against one repository. It keeps secrets off the command line, out of errors
// and off the disk, and no restic that it starts outlives this process.
package restic

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

const program = "restic"

// Errors that callers tell apart with errors.Is.
var (
	// ErrNoRepository means that the destination answers, and has no such repository.
	ErrNoRepository = errors.New("there is no repository")
	// ErrWrongPassword means that the repository was made with another password.
	ErrWrongPassword = errors.New("the repository has another password")
	// ErrLocked means that a restic which may still be running holds a lock.
	ErrLocked = errors.New("the repository is locked")
	// ErrIncomplete means that a snapshot was made, but some files could not be read.
	ErrIncomplete = errors.New("some files could not be read")
	// ErrVanished is an ErrIncomplete in which each of those files had been deleted.
	ErrVanished = fmt.Errorf("%w, since they had been deleted", ErrIncomplete)
)

// Repository is one restic repository. Its methods may be called at the same time.
type Repository struct {
	// URL is the repository, as restic writes it.
	URL string
	// Password opens it.
	Password string
	// Backend has the variables, keys and certificates that reach it. Its own URL and node are not used. It may be nil.
	Backend *tugv1.Destination
	// CacheDir is a folder for restic's cache and temporary files, which repositories may share. It is created, and
	// is emptied when it has grown large. Without it restic keeps no cache.
	CacheDir string
	// Explain, if set, is asked after a failure for what restic cannot know of its cause. It may return "".
	Explain func() string
}

// Init creates the repository, unless it exists and has this password.
func (r *Repository) Init(ctx context.Context) error {
	if err := r.Check(ctx); !errors.Is(err, ErrNoRepository) {
		return err
	}
	return r.run(ctx, call{args: []string{"init", "--repository-version=2"}})
}

// Check returns nil if the repository exists and the password opens it.
func (r *Repository) Check(ctx context.Context) error {
	return r.run(ctx, call{args: []string{"cat", "config", "--no-lock"}})
}

// The minor versions of restic 0 that brought what Tug uses.
const (
	withFormat2 = 14
	withSparse  = 15
)

// Problem says why this machine cannot run restic, in words that follow its name. It is empty if it can.
func Problem() string {
	v, err := installed(context.Background())
	switch {
	case errors.Is(err, exec.ErrNotFound):
		return "has no restic; install restic 0.14 or later"
	case err != nil:
		return fmt.Sprintf("cannot run restic (%v); install restic 0.14 or later", err)
	case !v.has(withFormat2):
		return fmt.Sprintf("has restic %d.%d, which is too old; install restic 0.14 or later", v.major, v.minor)
	}
	return ""
}

type version struct{ major, minor int }

func (v version) has(minor int) bool { return v.major > 0 || v.minor >= minor }

func installed(ctx context.Context) (version, error) {
	ctx, cancel := context.WithTimeout(ctx, versionTimeout)
	defer cancel()
	out, err := exec.CommandContext(ctx, program, "version").Output()
	if err != nil {
		return version{}, err
	}
	var v version
	if _, err := fmt.Sscanf(string(out), "restic %d.%d", &v.major, &v.minor); err != nil {
		return version{}, fmt.Errorf("it gives its version as %.40q", strings.TrimSpace(string(out)))
	}
	return v, nil
}
