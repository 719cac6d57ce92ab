package validate

import (
	"path"
	"slices"
	"strings"
	"time"
	"unicode"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/schedule"
)

// The limits of one x-tug.backup.
const (
	minBackupTimeout = time.Second
	maxBackupTimeout = 168 * time.Hour
	maxBackupPause   = 10 * time.Minute
	maxRetained      = 1000
	maxExcludes      = 100
	maxExcludeLength = 1000
	maxBackupCommand = 32 << 10
)

const backupKey = "x-tug.backup"

func checkProjectBackup(s scope, b *tugv1.BackupPolicy) {
	s = s.at(backupKey)
	checkBackupTimes(s, b)
	checkMaxPause(s, b)
	refuseVolumeKeys(s, b)
	refuseServiceKeys(s, b)
}

func checkVolumeBackup(s scope, b *tugv1.BackupPolicy) {
	s = s.at(backupKey)
	checkBackupTimes(s, b)
	checkExcludes(s.at("exclude"), b.GetExclude())
	refuseServiceKeys(s, b)
	if b.GetMaxPause() != nil {
		s.at("max_pause").failf("a volume cannot have it; move it to the services that mount the volume, or to the top level")
	}
}

func checkServiceBackup(s scope, b *tugv1.BackupPolicy) {
	s = s.at(backupKey)
	checkBackupTimes(s, b)
	checkMaxPause(s, b)
	refuseVolumeKeys(s, b)
	checkBackupCommand(s.at("command"), b.GetCommand())
	checkBackupCommand(s.at("restore"), b.GetRestore())
	switch preset := b.GetPreset(); {
	case !slices.Contains([]string{"", "postgres", "mysql", "none"}, preset):
		s.at("preset").failf("%q is not valid; write postgres, mysql or none", preset)
	case preset != "" && len(b.GetCommand()) > 0:
		s.at("preset").failf("command says how to back the service up too; remove preset or command")
	case len(b.GetRestore()) > 0 && len(b.GetCommand()) == 0:
		s.at("restore").failf("it loads the output of command, which is not set; add command, or remove restore")
	}
}

func refuseVolumeKeys(s scope, b *tugv1.BackupPolicy) {
	if len(b.GetExclude()) > 0 {
		s.at("exclude").failf("only a volume can have it; move it under the volume's x-tug.backup")
	}
}

func refuseServiceKeys(s scope, b *tugv1.BackupPolicy) {
	refuse := func(key string, set bool) {
		if set {
			s.at(key).failf("only a service can have it; move it under the service's x-tug.backup")
		}
	}
	refuse("command", len(b.GetCommand()) > 0)
	refuse("restore", len(b.GetRestore()) > 0)
	refuse("preset", b.GetPreset() != "")
}

// checkBackupTimes checks the keys that a project, a volume and a service can all have.
func checkBackupTimes(s scope, b *tugv1.BackupPolicy) {
	if text := b.GetSchedule(); text != "" {
		if _, err := schedule.Parse(text); err != nil {
			s.at("schedule").failf("%q is not valid: %v", text, err)
		}
	}
	if text := b.GetVerify(); text != "" && text != "never" {
		if _, err := schedule.Parse(text); err != nil {
			s.at("verify").failf(`%q is neither "never" nor a valid schedule: %v`, text, err)
		}
	}
	checkTimezone(s.at("timezone"), b.GetTimezone())
	if d := b.GetTimeout().AsDuration(); b.GetTimeout() != nil && d >= 0 && (d < minBackupTimeout || d > maxBackupTimeout) {
		s.at("timeout").failf("%s is out of range; write from 1s to %.0fh", d, maxBackupTimeout.Hours())
	}
	if r := b.GetRetention(); r != nil {
		checkRetention(s.at("retention"), r)
	}
}

func checkRetention(s scope, r *tugv1.Retention) {
	counts := []uint32{r.GetLast(), r.GetHourly(), r.GetDaily(), r.GetWeekly(), r.GetMonthly(), r.GetYearly()}
	for i, key := range []string{"last", "hourly", "daily", "weekly", "monthly", "yearly"} {
		if counts[i] > maxRetained {
			s.at(key).failf("%d is too large; use at most %d, and a longer period for older backups", counts[i], maxRetained)
		}
	}
	if slices.Max(counts) == 0 {
		s.failf("it keeps nothing; set a count such as daily: 7, or write backup: false to take no backups")
	}
}

func checkMaxPause(s scope, b *tugv1.BackupPolicy) {
	if d := b.GetMaxPause().AsDuration(); d > maxBackupPause {
		s.at("max_pause").failf("%s is too long; write at most %.0fm", d, maxBackupPause.Minutes())
	}
}

func checkBackupCommand(s scope, command []string) {
	if len(command) > 0 && strings.TrimSpace(command[0]) == "" {
		s.failf("its first item is blank; name a program there")
	}
	if len(strings.Join(command, " ")) > maxBackupCommand {
		s.failf("it is longer than %d KiB; put the script in a file in the container", maxBackupCommand>>10)
	}
}

func checkExcludes(s scope, patterns []string) {
	if len(patterns) > maxExcludes {
		s.failf("there are %d patterns, and the limit is %d; use wildcards, or exclude their folders", len(patterns), maxExcludes)
		return
	}
	for _, pattern := range patterns {
		if problem := excludeProblem(pattern); problem != "" {
			s.failf("%q %s", pattern, problem)
		}
	}
}

func excludeProblem(pattern string) string {
	segments := strings.Split(strings.TrimSuffix(strings.TrimPrefix(pattern, "/"), "/"), "/")
	_, malformed := path.Match(pattern, "")
	switch {
	case strings.TrimSpace(pattern) == "":
		return "is blank; write a pattern such as *.log, or remove it"
	case len(pattern) > maxExcludeLength:
		return "is too long; shorten it with a wildcard"
	case strings.ContainsFunc(pattern, unicode.IsControl):
		return "has a line break or another control character; write each pattern as an item of a list"
	case strings.TrimSpace(pattern) != pattern:
		return "starts or ends with a space; remove the space, or write ? in its place"
	case strings.HasPrefix(pattern, "!"):
		return "starts with !, but a pattern cannot bring files back; exclude less instead"
	case strings.Trim(pattern, "*/") == "":
		return "has only wildcards; name what to leave out, or write backup: false"
	case slices.ContainsFunc(segments, func(s string) bool { return s == "" || s == "." || s == ".." }):
		return `has ".", ".." or "//" in its path; write the path from the volume's top, as in /cache`
	case malformed != nil:
		return `has an unclosed [ or a \ at its end; write \[ for a bracket`
	}
	return ""
}
