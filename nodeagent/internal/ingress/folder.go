package ingress

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sync/errgroup"

	"github.com/tugctl/tug/nodeagent/internal/child"
	"github.com/tugctl/tug/nodeagent/internal/ingress/proxy"
)

// Each process has a numbered subfolder to itself, since several run during an upgrade. The ingress's folder links to
// the files of the process that accepts connections, where people and the first release's agent look for them.
// The first release's process runs in the ingress's folder itself.
const (
	// settingsFile is written only while no process runs in its folder, so it describes the one that does.
	settingsFile = "settings.json"
	logFile      = "log"
)

func folder(dir string) child.Folder {
	return child.Folder{Name: "ingress", Dir: dir, Grace: stopNotice + stopLimit + proxy.Grace}
}

// subfolders returns the folders that processes have used.
func subfolders(dir string) (all []child.Folder, err error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if _, err := strconv.Atoi(entry.Name()); err == nil && entry.IsDir() {
			all = append(all, folder(filepath.Join(dir, entry.Name())))
		}
	}
	return all, err
}

// occupied returns the folder of each running process, by its pid.
func occupied(dir string) (map[int]child.Folder, error) {
	candidates, err := subfolders(dir)
	if err != nil {
		return nil, err
	}
	// It comes last: after a downgrade, the first release's process holds a subfolder's lock, through the link.
	if _, linked := folder(dir).Target(); !linked {
		candidates = append(candidates, folder(dir))
	}
	found := map[int]child.Folder{}
	for _, f := range candidates {
		pid, err := f.PID()
		if err != nil {
			return nil, err
		}
		found[pid] = f
	}
	delete(found, 0)
	return found, nil
}

// vacant returns a folder for a new process. The linked one is best, so that what a crash has left stays in sight.
// Next is one that has the settings already, since the disk may be full.
func vacant(dir string, want settings, taken func(child.Folder) bool) (child.Folder, error) {
	all, err := subfolders(dir)
	if err != nil {
		return child.Folder{}, err
	}
	free := func(f child.Folder) bool {
		pid, _ := f.PID()
		return pid == 0 && !taken(f)
	}
	if f, ok := folder(dir).Target(); ok && free(f) {
		return f, nil
	}
	if i := slices.IndexFunc(all, func(f child.Folder) bool { return free(f) && hasSettings(f, want) }); i >= 0 {
		return all[i], nil
	}
	for n := 1; ; n++ {
		if f := folder(filepath.Join(dir, strconv.Itoa(n))); free(f) {
			return f, nil
		}
	}
}

// Stop ends every process in dir, and waits for that. A supervisor that is still running would start another.
func Stop(dir string) error {
	running, err := occupied(dir)
	if err != nil {
		return err
	}
	var stopping errgroup.Group
	for _, f := range running {
		stopping.Go(f.Stop)
	}
	return stopping.Wait()
}

func readSettings(f child.Folder) (s settings, err error) {
	data, err := os.ReadFile(f.Path(settingsFile))
	if err != nil {
		return s, err
	}
	if err := json.Unmarshal(data, &s); err != nil {
		return s, fmt.Errorf("%s: %w", f.Path(settingsFile), err)
	}
	return s, nil
}

func hasSettings(f child.Folder, want settings) bool {
	have, err := readSettings(f)
	return err == nil && have.equal(want)
}

// writeSettings needs no space on the disk unless they have changed.
func writeSettings(f child.Folder, s settings) error {
	if hasSettings(f, s) {
		return nil
	}
	data, err := json.Marshal(s)
	if err != nil {
		return err
	}
	if err := f.Make(); err != nil {
		return err
	}
	return os.WriteFile(f.Path(settingsFile), data, 0o600)
}
