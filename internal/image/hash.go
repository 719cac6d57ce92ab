package image

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/opencontainers/go-digest"
	"github.com/tonistiigi/fsutil"
	fstypes "github.com/tonistiigi/fsutil/types"
	"golang.org/x/sync/errgroup"
)

// fileInput is what a build can see of a file, apart from its times. Its owner is always root.
type fileInput struct {
	// Path and Link are bytes, since they need not be UTF-8.
	Path, Link   []byte
	Mode         uint32
	Capabilities []byte
	Content      string
}

// hashFolder returns a digest of the files that BuildKit would take from a folder for some patterns.
func (b build) hashFolder(ctx context.Context, dir string, patterns, ignored []string) (string, error) {
	files, err := folder(dir)
	if err != nil {
		return "", err
	}
	filter := &fsutil.FilterOpt{ExcludePatterns: ignored}
	if !slices.Contains(patterns, ".") {
		filter.FollowPaths = patterns
	}
	if files, err = fsutil.NewFilterFS(files, filter); err != nil {
		return "", err
	}
	var all []*fileInput
	var reading errgroup.Group
	reading.SetLimit(2 * runtime.GOMAXPROCS(0))
	walkErr := files.Walk(ctx, "/", func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		stat := info.Sys().(*fstypes.Stat)
		file := &fileInput{Path: []byte(stat.Path), Link: []byte(stat.Linkname), Mode: stat.Mode, Capabilities: stat.Xattrs["security.capability"]}
		all = append(all, file)
		if info.IsDir() && entry.Name() == ".git" {
			if file.Content, err = b.checkedOut(ctx, filepath.Join(dir, path)); err != nil {
				return fmt.Errorf("it can read %s, and git cannot say what is checked out: %w", path, err)
			}
			return fs.SkipDir
		}
		if info.Mode().IsRegular() {
			reading.Go(func() (err error) {
				file.Content, err = hashFile(filepath.Join(dir, path))
				return err
			})
		}
		return nil
	})
	if err := cmp.Or(walkErr, reading.Wait()); err != nil {
		return "", err
	}
	sum := digest.SHA256.Digester()
	err = json.NewEncoder(sum.Hash()).Encode(all)
	return sum.Digest().String(), err
}

func hashFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	sum, err := digest.SHA256.FromReader(file)
	return sum.Encoded(), err
}

// checkedOut returns what builds ask of a .git folder: its commit, its branch and its nearest tags. The folder's
// own bytes differ in every clone.
func (b build) checkedOut(ctx context.Context, gitDir string) (answers string, err error) {
	for _, question := range [][]string{
		{"rev-parse", "HEAD", "--symbolic-full-name", "HEAD"},
		{"describe", "--tags", "--long", "--always", "--abbrev=40"},
		{"tag", "--points-at", "HEAD"},
	} {
		git := exec.CommandContext(ctx, "git", append([]string{"--git-dir", gitDir}, question...)...)
		git.Env = b.docker.env
		answer, err := git.Output()
		if err != nil {
			return "", err
		}
		answers += string(answer)
	}
	return answers, nil
}
