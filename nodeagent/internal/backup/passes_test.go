package backup

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tugctl/tug/internal/restic"
	"github.com/tugctl/tug/nodeagent/internal/pause"
	"github.com/tugctl/tug/test/hosts"
)

// timedCopier's early passes take these many seconds each.
type timedCopier struct{ seconds []time.Duration }

func (c *timedCopier) early(context.Context) error {
	time.Sleep(c.seconds[0] * time.Second)
	c.seconds = c.seconds[1:]
	return nil
}

func (c *timedCopier) last(context.Context) error { return nil }

func TestEarlyPassesPredictThePause(t *testing.T) {
	for _, test := range []struct {
		name    string
		seconds []time.Duration
		want    error
	}{
		{"small data needs one pass", []time.Duration{1}, nil},
		{"large data catches up", []time.Duration{600, 30, 2}, nil},
		{"passes that level off near the limit", []time.Duration{60, 7, 7}, nil},
		{"passes that level off far above it", []time.Duration{60, 50}, pause.ErrTooLong},
		{"passes that shrink too slowly", []time.Duration{800, 400, 200, 100, 50}, pause.ErrTooLong},
	} {
		synctest.Test(t, func(t *testing.T) {
			c := &timedCopier{test.seconds}
			if err := catchUp(t.Context(), []copier{c}, 5*time.Second); !errors.Is(err, test.want) || len(c.seconds) > 0 {
				t.Errorf("%s: got %v, with the passes %v not made", test.name, err, c.seconds)
			}
		})
	}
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
