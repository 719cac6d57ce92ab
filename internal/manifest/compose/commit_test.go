package compose

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestTheCommitOfACheckout(t *testing.T) {
	dir := repository(t, files{"app/compose.yaml": "1", "README": "1"})
	state := func(dir string) string {
		t.Helper()
		commit, dirty, err := Commit(t.Context(), nil, dir)
		if err != nil {
			t.Fatal(err)
		}
		return commit + map[bool]string{true: "-dirty"}[dirty]
	}
	runGit(t, dir, "checkout", "-q", "--detach")
	text, err := os.ReadFile(filepath.Join(dir, ".git", "HEAD"))
	if err != nil {
		t.Fatal(err)
	}
	head, app := strings.TrimSpace(string(text)), filepath.Join(dir, "app")
	addFiles(t, dir, files{"app/.env": "written by CI"})
	equal(t, state(app), head)
	addFiles(t, dir, files{"README": "2"})
	equal(t, state(app), head+"-dirty")

	plain := t.TempDir()
	equal(t, state(plain), "")
	runGit(t, plain, "init", "-q")
	equal(t, state(plain), "")
}
