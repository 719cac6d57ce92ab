package diskwatch

import (
	"log/slog"
	"path/filepath"
	"strings"
	"testing"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func TestAShortageBeginsAndEndsOnce(t *testing.T) {
	const gib = 1 << 30
	dir, other := t.TempDir(), t.TempDir()
	space := "DIR is running out of space: it fell to 9GiB free of 100GiB"
	inodes := "DIR is running out of inodes: it fell to 99 free of 1000"
	for _, step := range []struct {
		name string
		disk *tugv1.Disk
		want string
	}{
		{"at a tenth", &tugv1.Disk{Size: 100 * gib, Free: 10 * gib}, ""},
		{"a large disk with plenty", &tugv1.Disk{Size: 4000 * gib, Free: 100 * gib}, ""},
		{"below a tenth", &tugv1.Disk{Size: 100 * gib, Free: 9 * gib}, space},
		{"fuller", &tugv1.Disk{Size: 100 * gib, Free: gib}, space},
		{"a little freed", &tugv1.Disk{Size: 100 * gib, Free: 14 * gib}, space},
		{"not measured", &tugv1.Disk{Problem: "input/output error"}, space},
		{"both", &tugv1.Disk{Size: 100 * gib, Free: gib, Inodes: 1000, FreeInodes: 99}, space + inodes},
		{"enough freed", &tugv1.Disk{Size: 100 * gib, Free: 15 * gib, Inodes: 1000, FreeInodes: 149}, inodes},
		{"all well", &tugv1.Disk{Size: 100 * gib, Free: 11 * gib, Inodes: 1000, FreeInodes: 150}, ""},
	} {
		// Each step is taken by a new agent, and its two folders are on one file system.
		w := Open(filepath.Join(dir, "disks.json"), slog.New(slog.DiscardHandler))
		w.measure = func(folder string) *tugv1.Disk {
			step.disk.Path = folder
			return step.disk
		}
		got := ""
		for _, f := range w.Check([]string{dir, other, filepath.Join(dir, "absent")}) {
			got += strings.ReplaceAll(f.Summary, dir, "DIR")
		}
		if got != step.want {
			t.Errorf("%s: got %q, want %q", step.name, got, step.want)
		}
	}
}
