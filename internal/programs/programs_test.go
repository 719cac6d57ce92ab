//go:build unix

package programs

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// machine is a PATH whose programs count their runs.
type machine struct {
	t   *testing.T
	dir string
}

func newMachine(t *testing.T) machine {
	m := machine{t, t.TempDir()}
	t.Setenv("PATH", m.dir)
	return m
}

// install replaces a program's file, as a package manager does.
func (m machine) install(name, script string) {
	m.t.Helper()
	staged := filepath.Join(m.dir, "new")
	if err := os.WriteFile(staged, []byte("#!/bin/sh\necho >>\"${0%/*}/runs\"\n"+script), 0o700); err != nil {
		m.t.Fatal(err)
	}
	if err := os.Rename(staged, filepath.Join(m.dir, name)); err != nil {
		m.t.Fatal(err)
	}
}

// expect asks several times, and checks the answer and how often programs have run in all.
func (m machine) expect(p *Program, want string, wantRuns int) {
	m.t.Helper()
	for range 3 {
		if got := p.Problem(); !strings.HasPrefix(got, want) || (got == "") != (want == "") {
			m.t.Fatalf("got %q, want %q", got, want)
		}
	}
	if runs, _ := os.ReadFile(filepath.Join(m.dir, "runs")); len(runs) != wantRuns {
		m.t.Fatalf("with %q it has run %d times, want %d", want, len(runs), wantRuns)
	}
}

func TestAProgramRunsOnceForEachVersionOfItsFile(t *testing.T) {
	m, p := newMachine(t), Restic()
	m.expect(p, "has no restic; install", 0)
	m.install("restic", "echo restic 0.12.1 compiled with go1.18")
	m.expect(p, "has restic 0.12, which is too old; install", 1)
	p.checkedAt = p.checkedAt.Add(-retryAfter)
	m.expect(p, "has restic 0.12", 1)
	m.install("restic", "echo restic 0.14.0 compiled with go1.19")
	m.expect(p, "", 2)
	if err := os.Remove(filepath.Join(m.dir, "restic")); err != nil {
		t.Fatal(err)
	}
	m.expect(p, "has no restic", 2)
}

func TestAFailureToRunIsTriedAgainLater(t *testing.T) {
	for name, p := range map[string]*Program{"restic": Restic(), "rsync": Rsync()} {
		m := newMachine(t)
		m.expect(p, "has no "+name, 0)
		m.install(name, `test -e "${0%/*}/fixed" && echo `+map[string]string{"restic": "restic 0.17.3", "rsync": "rsync version 3.4.1"}[name])
		m.expect(p, "cannot run "+name, 1)
		m.install("fixed", "")
		m.expect(p, "cannot run "+name, 1)
		p.checkedAt = p.checkedAt.Add(-retryAfter)
		m.expect(p, "", 2)
	}
}

func TestRsyncsVersion(t *testing.T) {
	for banner, want := range map[string]string{
		"rsync  version 3.2.7  protocol version 32":  "",
		"rsync  version v3.2.3  protocol version 31": "",
		"rsync  version 3.1.3  protocol version 31":  "has rsync 3.1, which is too old; install rsync 3.2",
		"openrsync: protocol version 29":             "has an rsync that does not give its version",
	} {
		m := newMachine(t)
		m.install("rsync", "echo '"+banner+"'")
		m.expect(Rsync(), want, 1)
	}
}
