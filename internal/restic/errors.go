package restic

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"
	"unicode"

	"golang.org/x/sys/unix"
)

// restic's exit codes. Before 0.17 only the first is told apart, so its words are matched too.
const (
	exitIncomplete    = 3
	exitNoRepository  = 10
	exitLocked        = 11
	exitWrongPassword = 12
)

// noConfig matches each backend's words for a missing repository, and not those for one that is out of reach.
var noConfig = regexp.MustCompile(`(?i)unable to open (config file|repo).*(no such file|not exist|doesn't exist|not ?found|\b404\b)`)

// failure is a run of restic that has failed, in restic's own words.
type failure struct {
	text string
	kind error
}

func (f *failure) Error() string { return f.text }
func (f *failure) Unwrap() error { return f.kind }

func newFailure(command string, cause error, said string, onlyVanished bool) error {
	f := &failure{text: fmt.Sprintf("restic %s: %s", command, said), kind: cause}
	code := 0
	if exit, ok := errors.AsType[*exec.ExitError](cause); ok {
		code = exit.ExitCode()
	}
	if said == "" {
		f.text += fmt.Sprint(cause)
	} else if cause != nil && code <= 0 {
		f.text += fmt.Sprintf(" (%v)", cause)
	}
	switch {
	case code == exitIncomplete && onlyVanished:
		f.kind = ErrVanished
	case code == exitIncomplete:
		f.kind = ErrIncomplete
	case code == exitNoRepository || noConfig.MatchString(said) && !strings.Contains(said, exec.ErrNotFound.Error()):
		f.kind = ErrNoRepository
	case code == exitLocked || strings.Contains(said, "repository is already locked"):
		f.kind = ErrLocked
	case code == exitWrongPassword || strings.Contains(said, "wrong password or no key found"):
		f.kind = ErrWrongPassword
	}
	return f
}

// lines hands each whole line that is written to it to a function.
type lines struct{ rest []byte }

// longestLine bounds what is held of a line. The remainder is dropped.
const longestLine = 1 << 20

func (l *lines) split(p []byte, each func(line []byte)) {
	for piece := range bytes.Lines(p) {
		if len(l.rest) < longestLine {
			l.rest = append(l.rest, piece...)
		}
		if piece[len(piece)-1] == '\n' {
			each(l.rest)
			l.rest = l.rest[:0]
		}
	}
}

// complaints keeps the first and the last lines of restic's standard error.
type complaints struct {
	lines
	began   time.Time
	kept    []string
	dropped int
	// skipped says that restic went on without a file or a snapshot.
	skipped bool
	// vanished and unreadable say why it could not back some files up, whether or not their lines are kept.
	vanished, unreadable bool
}

const (
	firstKept = 3
	lastKept  = 5
	// longestComplaint is in bytes.
	longestComplaint = 400
	noCause          = "cannot be read"
)

func (c *complaints) Write(p []byte) (int, error) {
	c.split(p, c.add)
	return len(p), nil
}

func (c *complaints) add(raw []byte) {
	line, item := inWords(raw)
	line = strings.TrimPrefix(strings.TrimSpace(line), "Fatal: ")
	if item != "" && c.hasVanished(item, line) {
		c.vanished = true
	} else if item != "" {
		c.unreadable = true
	}
	lower := strings.ToLower(line)
	if strings.HasPrefix(lower, "ignoring ") || strings.Contains(lower, "could not load snapshot") {
		c.skipped = true
	}
	if line == "" || strings.HasPrefix(line, "Is there a repository at") || slices.Contains(c.kept, line) {
		return
	}
	if c.kept = append(c.kept, line); len(c.kept) > firstKept+lastKept {
		c.kept = slices.Delete(c.kept, firstKept, firstKept+1)
		c.dropped++
	}
}

// hasVanished looks at the file if restic 0.14 gives no cause. Another may have taken its name since.
func (c *complaints) hasVanished(item, complaint string) bool {
	if !strings.HasSuffix(complaint, noCause) || !filepath.IsAbs(item) {
		return strings.HasSuffix(complaint, syscall.ENOENT.Error())
	}
	var stat unix.Stat_t
	err := unix.Lstat(item, &stat)
	return errors.Is(err, os.ErrNotExist) || err == nil && time.Unix(stat.Ctim.Unix()).After(c.began)
}

// text returns one line that has none of the secrets, and is safe on a terminal.
func (c *complaints) text(secrets []string) string {
	c.add(c.rest)
	var parts []string
	for i, line := range c.kept {
		if i == firstKept && c.dropped > 0 {
			parts = append(parts, fmt.Sprintf("and %d more", c.dropped))
		}
		for _, secret := range secrets {
			line = strings.ReplaceAll(line, secret, "***")
		}
		if len(line) > longestComplaint {
			line = line[:longestComplaint] + "..."
		}
		parts = append(parts, strings.Map(printable, line))
	}
	return strings.Join(parts, "; ")
}

func printable(r rune) rune {
	if unicode.IsPrint(r) {
		return r
	}
	return ' '
}

// inWords turns the JSON that restic writes for an error into a line, and returns the file that it is about, if any.
// Other lines stay as they are.
func inWords(line []byte) (words, item string) {
	var m struct {
		Message string `json:"message"`
		Item    string `json:"item"`
		Error   struct {
			Message string `json:"message"`
			// restic 0.14 writes Go's own error value.
			Errno syscall.Errno `json:"Err"`
		} `json:"error"`
	}
	if json.Unmarshal(line, &m) != nil {
		return string(line), ""
	}
	if m.Item == "" {
		return cmp.Or(m.Message, m.Error.Message, string(line)), ""
	}
	if m.Error.Errno != 0 {
		return m.Item + ": " + m.Error.Errno.Error(), m.Item
	}
	return m.Item + ": " + cmp.Or(m.Error.Message, noCause), m.Item
}
