package compose

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/durationpb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// backupHolder is what an x-tug.backup stands on.
type backupHolder struct {
	// keys are those that it may have besides everyHoldersKeys.
	keys []string
	// optsIn is whether a schedule or a mapping also asks for backups of data that has none by default.
	optsIn bool
}

var (
	everyHoldersKeys = []string{"retention", "schedule", "timeout", "timezone", "verify"}

	onProject = backupHolder{keys: []string{"max_pause"}}
	onVolume  = backupHolder{keys: []string{"exclude"}, optsIn: true}
	onService = backupHolder{keys: []string{"command", "max_pause", "preset", "restore"}, optsIn: true}
)

// backupPolicy reads x-tug.backup. It returns nil if that says nothing.
func backupPolicy(v value, holder backupHolder) *tugv1.BackupPolicy {
	if !v.isSet() {
		return nil
	}
	if enabled, ok := v.asBoolean(); ok {
		return &tugv1.BackupPolicy{Enabled: &enabled}
	}
	policy := &tugv1.BackupPolicy{}
	if _, ok := v.raw.(mapping); ok {
		policy = backupSettings(v, holder)
	} else {
		const want = `a schedule such as "@daily", a mapping of settings, or true or false`
		policy.Schedule = scalar(v, want, func(s string) (string, bool) { return s, strings.ContainsAny(s, "@ \t") })
	}
	if holder.optsIn {
		policy.Enabled = new(true)
	}
	return unlessEmpty(policy)
}

func backupSettings(v value, holder backupHolder) *tugv1.BackupPolicy {
	keys := slices.Concat(everyHoldersKeys, holder.keys)
	// Another holder's key is read too, so that validation can say where it belongs.
	for _, key := range slices.Concat(onVolume.keys, onService.keys) {
		if _, written := v.mapping()[key]; written {
			keys = append(keys, key)
		}
	}
	f := v.fields(sortedSet(keys)...)
	policy := &tugv1.BackupPolicy{
		Schedule:  f["schedule"].text(),
		Timezone:  f["timezone"].text(),
		Retention: retention(f["retention"]),
		Timeout:   longDuration(f["timeout"]),
		Verify:    verifySchedule(f["verify"]),
		Exclude:   f["exclude"].set(),
		Command:   backupCommand(f["command"]),
		Restore:   backupCommand(f["restore"]),
		Preset:    choice(f["preset"], map[string]string{"postgres": "postgres", "mysql": "mysql", "none": "none"}),
		MaxPause:  longDuration(f["max_pause"]),
	}
	if policy.Command != nil && policy.Restore == nil {
		f["command"].noticef("there is no restore command, so `tugctl restore` cannot load its output; add restore")
	}
	return policy
}

// retention returns nil, which means the default, unless some count is written.
func retention(v value) *tugv1.Retention {
	f := v.fields("daily", "hourly", "last", "monthly", "weekly", "yearly")
	for _, count := range f {
		if count.isSet() {
			return &tugv1.Retention{
				Last: f["last"].number(), Hourly: f["hourly"].number(), Daily: f["daily"].number(),
				Weekly: f["weekly"].number(), Monthly: f["monthly"].number(), Yearly: f["yearly"].number(),
			}
		}
	}
	return nil
}

// longDuration points out a bare number, which here was most likely meant as seconds.
func longDuration(v value) *durationpb.Duration {
	d := v.duration()
	if written := fmt.Sprint(v.raw); d.AsDuration() > 0 && strings.Trim(written, "0123456789") == "" {
		v.noticef("%s means %s, since a bare number counts milliseconds; write its unit, as in %[1]ss", written, d.AsDuration())
	}
	return d
}

func verifySchedule(v value) string {
	switch enabled, ok := v.asBoolean(); {
	case !ok:
		return v.text()
	case enabled:
		return "@monthly"
	default:
		return "never"
	}
}

// backupCommand takes a list as it is, and gives a string to the shell.
func backupCommand(v value) (command []string) {
	if _, isList := v.raw.([]any); !isList {
		if script := v.text(); strings.TrimSpace(script) != "" {
			command = []string{"sh", "-c", script}
		}
		return command
	}
	for _, item := range v.items() {
		command = append(command, item.text())
	}
	return command
}
