package ingress

import (
	"encoding/json"
	"fmt"
	"os"

	"github.com/tugctl/tug/nodeagent/internal/child"
	"github.com/tugctl/tug/nodeagent/internal/ingress/proxy"
)

// settingsFile is written only while no process runs, so it describes the one that does.
const settingsFile = "settings.json"

func folder(dir string) child.Folder {
	return child.Folder{Name: "ingress", Dir: dir, Grace: proxy.Grace}
}

// Stop ends the process in dir, if there is one, and waits for that. A
// supervisor that is still running would start another.
func Stop(dir string) error { return folder(dir).Stop() }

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

// writeSettings needs no space on the disk unless they have changed.
func writeSettings(f child.Folder, s settings) error {
	if have, err := readSettings(f); err == nil && have.equal(s) {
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
