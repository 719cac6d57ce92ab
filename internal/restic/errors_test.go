package restic

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestOneUnreadableFileShowsAmongManyThatVanished(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	script := "#!/bin/sh\n" + `echo '{"message_type": "summary", "snapshot_id": "ab"}'
		sleep 0.05; touch "$0.new"; cat "$0.said" >&2; exit 3`
	must(t, os.WriteFile(filepath.Join(dir, program), []byte(script), 0o700))
	line := func(item string, errno syscall.Errno) string {
		return fmt.Sprintf(`{"message_type": "error", "item": %q, "error": {"Err": %d}}`+"\n", item, errno)
	}
	for middle, onlyVanished := range map[string]bool{
		line(dir, syscall.ENOENT):  true,
		line(dir+"/gone", 0):       true,
		line(t.TempDir(), 0):       false,
		line(dir+"/restic.new", 0): true,
		line(dir, syscall.EIO):     false,
	} {
		var said strings.Builder
		for i := range 20 {
			if said.WriteString(line(fmt.Sprint(dir, "/", i), syscall.ENOENT)); i == 10 {
				said.WriteString(middle)
			}
		}
		write(t, filepath.Join(dir, program+".said"), said.String())
		_, err := (&Repository{}).Backup(t.Context(), []string{dir}, BackupOptions{})
		if !errors.Is(err, ErrIncomplete) || errors.Is(err, ErrVanished) != onlyVanished {
			t.Errorf("with %s it gave %v", middle, err)
		}
	}
}
