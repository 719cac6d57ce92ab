package compose

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/sirupsen/logrus"

	"github.com/tugctl/tug/internal/manifest/yamlfile"
	"github.com/tugctl/tug/internal/validate"
)

// A report gathers the problems and notices of one load.
type report struct {
	problems validate.Problems
	notices  map[string]bool
	unset    []string
	// unsupported is as in Result.
	unsupported []string
	// wantsSecrets means that stored secrets could change the project.
	wantsSecrets bool
}

func (r *report) notice(text string) {
	if r.notices == nil {
		r.notices = map[string]bool{}
	}
	r.notices[validate.Line(text)] = true
}

// groupedNotices returns the notices in order, with one line for all that say the same of different services or paths.
func (r *report) groupedNotices() []string {
	lines := slices.Collect(maps.Keys(r.notices))
	switch unset := sortedSet(slices.Clone(r.unset)); len(unset) {
	case 0:
	case 1:
		lines = append(lines, "the variable "+unset[0]+" is not set, so it is blank")
	default:
		lines = append(lines, "these variables are not set, so they are blank: "+strings.Join(unset, ", "))
	}
	slices.Sort(lines)
	return validate.GroupLines(lines)
}

// unsetVariables names the likeliest cause of a failed load, if there is one.
func (r *report) unsetVariables() error {
	if len(r.unset) == 0 {
		return nil
	}
	slices.Sort(r.unset)
	return errors.New(validate.Line("note: these variables are not set, so they are blank: " + strings.Join(r.unset, ", ")))
}

var (
	// logrusMu lends the process's logger, the only place to which compose-go
	// sends warnings, to one load at a time.
	logrusMu     sync.Mutex
	unsetWarning = regexp.MustCompile(`^The "(\w+)" variable is not set`)
)

// captureWarnings turns compose-go's warnings into notices until release is called.
func (r *report) captureWarnings() (release func()) {
	logrusMu.Lock()
	logger := logrus.StandardLogger()
	out, hooks := logger.Out, logger.ReplaceHooks(logrus.LevelHooks{logrus.WarnLevel: {r}})
	logger.SetOutput(io.Discard)
	return func() {
		logger.SetOutput(out)
		logger.ReplaceHooks(hooks)
		logrusMu.Unlock()
	}
}

// Levels implements logrus.Hook.
func (r *report) Levels() []logrus.Level { return []logrus.Level{logrus.WarnLevel} }

// Fire implements logrus.Hook.
func (r *report) Fire(entry *logrus.Entry) error {
	match := unsetWarning.FindStringSubmatch(entry.Message)
	if match == nil {
		r.notice(entry.Message)
	} else if !slices.Contains(r.unset, match[1]) {
		r.unset = append(r.unset, match[1])
	}
	return nil
}

// A place is a key of the merged file, to report on.
type place struct {
	report *report
	// owner is a service's name, one such as "volume KEY", or empty at the top level.
	owner string
	path  string
}

func (p place) at(key string) place {
	if p.path != "" {
		key = p.path + "." + key
	}
	p.path = key
	return p
}

func (p place) String() string {
	if p.owner == "" || p.path == "" {
		return p.owner + p.path
	}
	return p.owner + ": " + p.path
}

func (p place) failf(format string, args ...any) {
	p.report.problems.Addf(p.String(), format, args...)
}

func (p place) noticef(format string, args ...any) {
	p.report.notice(p.String() + ": " + fmt.Sprintf(format, args...))
}

func (p place) ignored(reason string) { p.noticef("ignored; %s", reason) }

// cannotDeploy records what passes a check of the files, but stops a deploy.
func (p place) cannotDeploy(reason string) {
	p.report.unsupported = append(p.report.unsupported, validate.Line(p.String()+": "+reason))
}

// unknown reports the key at p, which is none of known.
func (p place) unknown(key string, known []string) {
	if closest := yamlfile.Closest(key, known); closest != "" {
		p.at(key).failf("unknown key; did you mean %q?", closest)
	} else if len(known) > 0 && len(known) <= 20 {
		p.at(key).failf("unknown key; use one of %s", strings.Join(known, ", "))
	} else {
		p.at(key).failf("unknown key; check its spelling and indentation")
	}
}
