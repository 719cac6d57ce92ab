package backup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// reflinkCopier makes a copy that shares its blocks with the data, as XFS and Btrfs can. Its time depends on the
// number of files, and on how much has yet to be written to disk.
type reflinkCopier struct {
	from, to string
	// used says that last has left something at to.
	used bool
}

// suits reports whether the data can be cloned, in less than the limit. It finds out by trying, since a file system
// that has reflinks may still refuse some files.
func (c *reflinkCopier) suits(ctx context.Context, limit time.Duration) bool {
	if !hasReflinks(filepath.Dir(c.to)) || syncFileSystem(c.from) != nil {
		return false
	}
	trial, cancel := context.WithTimeout(ctx, hopeless*limit)
	defer cancel()
	err := c.clone(trial)
	return os.RemoveAll(c.to) == nil && (err == nil || errors.Is(err, errVanished))
}

// early writes the data to disk, which a clone would otherwise wait for.
func (c *reflinkCopier) early(context.Context) error {
	if c.used {
		if err := os.RemoveAll(c.to); err != nil {
			return err
		}
	}
	return syncFileSystem(c.from)
}

func (c *reflinkCopier) flush(context.Context) error { return nil }

func (c *reflinkCopier) last(ctx context.Context) error {
	c.used = true
	return c.clone(ctx)
}

var errVanished = errors.New("files were deleted while they were being cloned")

func (c *reflinkCopier) clone(ctx context.Context) error {
	var said bytes.Buffer
	// --archive alone would pass over an attribute that it cannot copy.
	cmd := exec.CommandContext(ctx, "cp", "--archive", "--preserve=xattr", "--reflink=always", "--no-target-directory",
		"--", c.from, c.to)
	cmd.Env, cmd.Stderr = []string{"LC_ALL=C"}, &said
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	// Pdeathsig fires when the starting thread ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	err := cmd.Run()
	if err == nil || ctx.Err() != nil || said.Len() == 0 {
		return causeOr(ctx, err)
	}
	for line := range strings.Lines(said.String()) {
		if line = strings.TrimSpace(line); !strings.HasSuffix(line, "No such file or directory") {
			return errors.New(line)
		}
	}
	return errVanished
}

// hasReflinks tries one in a folder.
func hasReflinks(folder string) bool {
	var files [2]int
	for i := range files {
		fd, err := unix.Open(folder, unix.O_TMPFILE|unix.O_RDWR|unix.O_CLOEXEC, 0o600)
		if err != nil {
			return false
		}
		defer unix.Close(fd)
		files[i] = fd
	}
	return unix.IoctlFileClone(files[0], files[1]) == nil
}

func syncFileSystem(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := unix.Syncfs(int(file.Fd())); err != nil {
		return fmt.Errorf("cannot write %q to disk: %w", path, err)
	}
	return nil
}
