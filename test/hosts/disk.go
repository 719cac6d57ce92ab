package hosts

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

// maxDisk is small, since a disk takes memory.
const maxDisk = 256 << 20

// A Disk is a small file system that can be filled. It outlasts a reboot.
type Disk struct {
	// Path is where it is mounted.
	Path string
}

// SmallDisk mounts a disk of this many bytes on Dir/name, which must not exist.
// It restarts Docker, which would not see it otherwise, so call it early.
func (h *Host) SmallDisk(t testing.TB, name string, size int) *Disk {
	t.Helper()
	if size < 1 || size > maxDisk || name != filepath.Base(name) {
		t.Fatalf("cannot make the disk %q of %d bytes: want a plain name and 1 to %d", name, size, maxDisk)
	}
	d := &Disk{Path: filepath.Join(h.Dir, name)}
	err := os.Mkdir(d.Path, 0o755)
	if err == nil {
		err = unix.Mount("tmpfs", d.Path, "tmpfs", 0, fmt.Sprintf("size=%d,mode=755", size))
	}
	if err != nil {
		t.Fatalf("make a disk on %s: %v", h.Name, err)
	}
	h.RestartDocker(t)
	return d
}

func (d *Disk) filler() string { return filepath.Join(d.Path, "filler") }

// Fill takes all the space that is free now.
func (d *Disk) Fill(t testing.TB) {
	t.Helper()
	file, err := os.OpenFile(d.filler(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	chunk := make([]byte, 1<<20)
	for written := 0; err == nil && written <= maxDisk; written += len(chunk) {
		_, err = file.Write(chunk)
	}
	if !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("%s is not full: %v", d.Path, err)
	}
}

// Free gives back what Fill took.
func (d *Disk) Free(t testing.TB) {
	t.Helper()
	if err := os.RemoveAll(d.filler()); err != nil {
		t.Fatal(err)
	}
}

// unmountDisks tries every entry of a host's folder, since a keeper is not told which are disks.
func unmountDisks(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		_ = unix.Unmount(filepath.Join(dir, entry.Name()), unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	}
}
