package backup

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/tugctl/tug/internal/restic"
	"github.com/tugctl/tug/test/hosts"
)

func TestNoPatternLeavesTheData(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pieces := rapid.SliceOf(rapid.SampledFrom([]string{"/", ".", "..", "*", "**", "a", "[", "]", "!", `\`})).Draw(t, "pattern")
		for _, pattern := range resticPatterns("/srv/data", []string{strings.Join(pieces, "")}) {
			inside, isInside := strings.CutPrefix(pattern, "/srv/data/")
			// restic lets "**" match no element at all.
			if _, malformed := filepath.Match(inside, ""); !isInside || malformed != nil || filepath.Base(inside) == "**" {
				t.Fatalf("got %q", pattern)
			}
		}
	})
}

func TestResticExcludesAsGitWould(t *testing.T) {
	_, err := exec.LookPath("restic")
	hosts.Require(t, err)
	r, dir := &rig{T: t}, t.TempDir()
	// The folders above the data match patterns too.
	root := filepath.Join(dir, "cache", "[x]*.log")
	r.must(os.MkdirAll(root, 0o755))
	r.shell(root, `mkdir -p cache a/cache a/top b/c/d all
		touch cache/x a/cache/x b/cache top a/top/x x.log a/y.log b/c/d/deep deep all/x 1.tmp a.tmp '['`)
	exclude := []string{"cache/", "/top", "*.log", "b/**/deep", "all/**", "[!0-9].tmp", "[", "/", ".", "../*"}

	repo := &restic.Repository{URL: filepath.Join(dir, "repository"), Password: "secret"}
	r.must(repo.Init(t.Context()))
	summary, err := repo.Backup(t.Context(), []string{root}, restic.BackupOptions{Exclude: resticPatterns(root, exclude)})
	r.must(err)
	r.must(repo.Restore(t.Context(), summary.Snapshot, filepath.Join(dir, "restored"), restic.RestoreOptions{}))
	got := r.shell(filepath.Join(dir, "restored", root), `find * | LC_ALL=C sort | tr '\n' ' '`)
	if want := "1.tmp [ a a/cache a/top a/top/x all b b/c b/c/d b/cache cache deep "; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
