package child

import (
	"os"
	"path/filepath"
)

// LinkTo makes the folder stand for one of its subfolders: the process's files, and the others named, become links.
// The folder must have no process of its own. Links take no room, so this works on a full disk.
func (f Folder) LinkTo(sub Folder, others ...string) error {
	for _, name := range append([]string{socketFile, lockFile, pidFile, stderrFile, stderrFile + ".old"}, others...) {
		target, staged := filepath.Join(filepath.Base(sub.Dir), name), f.Path(name+".new")
		if have, _ := os.Readlink(f.Path(name)); have == target {
			continue
		}
		_ = os.Remove(staged)
		if err := os.Symlink(target, staged); err != nil {
			return err
		}
		if err := os.Rename(staged, f.Path(name)); err != nil {
			return err
		}
	}
	return nil
}

// Target returns the subfolder for which the folder still stands, if any. A process that starts in the folder itself ends that.
func (f Folder) Target() (sub Folder, linked bool) {
	target, err := os.Readlink(f.Path(socketFile))
	return Folder{Name: f.Name, Dir: f.Path(filepath.Dir(target)), Grace: f.Grace}, err == nil
}
