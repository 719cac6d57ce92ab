// Package programs says whether this machine can run the programs that backups and moves need. It runs a program only
// when its file has changed, so it may be asked often.
package programs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"sync"
	"time"

	"github.com/tugctl/tug/internal/restic"
)

const (
	// cannotRun starts a problem that may pass without a change of the file, such as a lack of memory.
	cannotRun = "cannot run"
	// retryAfter is how long such a problem is believed.
	retryAfter = 30 * time.Second
	runTimeout = 10 * time.Second
)

// Program is one program of this machine. It is safe for concurrent use.
type Program struct {
	name  string
	check func() (problem string)

	mu sync.Mutex
	// checkedAt is zero before the first check, and file is nil if that found no program.
	checkedAt time.Time
	file      fs.FileInfo
	problem   string
}

// Restic returns restic, which nodes and controllers need.
func Restic() *Program { return &Program{name: "restic", check: restic.Problem} }

// Rsync returns rsync, which nodes need.
func Rsync() *Program { return &Program{name: "rsync", check: rsyncProblem} }

// Problem says why the machine cannot run the program, and then after a semicolon what to do. Its words follow the
// machine's name. It is empty if all is well.
func (p *Program) Problem() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	file := find(p.name)
	mayHavePassed := strings.HasPrefix(p.problem, cannotRun) && time.Since(p.checkedAt) >= retryAfter
	if p.checkedAt.IsZero() || mayHavePassed || !unchanged(p.file, file) {
		p.file, p.problem, p.checkedAt = file, p.check(), time.Now()
	}
	return p.problem
}

// find returns nil if the program is not on the PATH.
func find(name string) fs.FileInfo {
	path, err := exec.LookPath(name)
	if err != nil {
		return nil
	}
	file, err := os.Stat(path)
	if err != nil {
		return nil
	}
	return file
}

func unchanged(was, now fs.FileInfo) bool {
	if was == nil || now == nil {
		return was == nil && now == nil
	}
	return os.SameFile(was, now) && was.Size() == now.Size() && was.ModTime().Equal(now.ModTime())
}

func rsyncProblem() string {
	const fix = "install rsync 3.2 or later"
	ctx, cancel := context.WithTimeout(context.Background(), runTimeout)
	defer cancel()
	out, err := exec.CommandContext(ctx, "rsync", "--version").Output()
	if errors.Is(err, exec.ErrNotFound) {
		return "has no rsync; " + fix
	} else if err != nil {
		return fmt.Sprintf("%s rsync (%v); %s", cannotRun, err, fix)
	}
	var major, minor int
	// Some builds put a "v" before the number.
	banner := strings.Replace(string(out), "version v", "version ", 1)
	if _, err := fmt.Sscanf(banner, "rsync version %d.%d", &major, &minor); err != nil {
		return "has an rsync that does not give its version; " + fix
	}
	if major < 3 || major == 3 && minor < 2 {
		return fmt.Sprintf("has rsync %d.%d, which is too old; %s", major, minor, fix)
	}
	return ""
}
