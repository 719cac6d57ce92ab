package compose

import (
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// withBackup returns a file in which one holder has that x-tug.backup.
func withBackup(holder, backup string) string {
	extension := map[string]string{holder: "x-tug: {backup: " + backup + "}"}
	return "services: {web: {image: a, volumes: ['data:/data'], " + extension["service"] + "}}\n" +
		"volumes: {data: {" + extension["volume"] + "}}\n" + extension["project"]
}

func TestBackupPolicy(t *testing.T) {
	for _, test := range []struct{ holder, backup, want string }{
		{"project", `null`, ``},
		{"project", `{}`, ``},
		{"service", `$UNSET`, ``},
		{"project", `false`, `enabled:false`},
		{"volume", `Off`, `enabled:false`},
		{"service", `"no"`, `enabled:false`},
		{"volume", `$YES`, `enabled:true`},
		{"volume", `{}`, `enabled:true`},
		{"project", `"@hourly"`, `schedule:"@hourly"`},
		{"service", `30 2 * * *`, `enabled:true schedule:"30 2 * * *"`},
		{"project", `{max_pause: 0, timeout: 3h, verify: off}`, `max_pause{} timeout{seconds:10800} verify:"never"`},
		{"project", `{verify: true, retention: {daily: $UNSET}}`, `verify:"@monthly"`},
		{"project", `{retention: {daily: 0}}`, `retention{}`},
		{
			"project", `{retention: {last: 1, hourly: 2, daily: $N, weekly: "4", monthly: 5, yearly: 6}}`,
			`retention{last:1 hourly:2 daily:3 weekly:4 monthly:5 yearly:6}`,
		},
		{"volume", `{exclude: "*.log", verify: "@weekly"}`, `enabled:true exclude:"*.log" verify:"@weekly"`},
		{"service", `{preset: none}`, `enabled:true preset:"none"`},
		{
			"service", `{command: "dump $$DB | gzip", restore: [load, -j, 2, ""]}`,
			`enabled:true command:["sh","-c","dump $DB | gzip"] restore:["load","-j","2",""]`,
		},
	} {
		t.Run(test.holder+" "+test.backup, func(t *testing.T) {
			project, err := converted(t, withBackup(test.holder, test.backup))
			if err != nil {
				t.Fatal(err)
			}
			got := map[string]*tugv1.BackupPolicy{
				"project": project.Backup, "service": project.Services[0].Backup, "volume": project.Volumes[0].Backup,
			}[test.holder]
			var want *tugv1.BackupPolicy
			if test.want != "" {
				want = new(tugv1.BackupPolicy)
				if err := prototext.Unmarshal([]byte(test.want), want); err != nil {
					t.Fatal(err)
				}
			}
			equal(t, got, want)

			plain, _ := converted(t, withBackup("", ""))
			project.Backup, project.Services[0].Backup, project.Volumes[0].Backup = nil, nil, nil
			project.SetVariables, project.BlankVariables = nil, nil
			equal(t, project, plain)
		})
	}
}

func TestBadBackupPolicy(t *testing.T) {
	for file, want := range map[string]string{
		withBackup("volume", `{command: dump}`):    "volume data: x-tug.backup.command: only a service can have it",
		withBackup("service", `{exclude: [a]}`):    "web: x-tug.backup.exclude: only a volume can have it",
		withBackup("service", `{shedule: a}`):      `web: x-tug.backup.shedule: unknown key; did you mean "schedule"?`,
		withBackup("service", `{command: {a: b}}`): "web: x-tug.backup.command: must be a single value",
		withBackup("project", `{retention: 7}`):    "x-tug.backup.retention: must be a mapping",
		withBackup("project", `"@fortnightly"`):    `x-tug.backup.schedule: "@fortnightly" is not valid`,
		withBackup("project", `@daily`):            `put a value such as "@daily" or "*/5 * * * *" in quotes`,

		strings.Replace(withBackup("volume", `false`), "{data: {", "{data: {name: 'd{{.Task.Slot}}', ", 1): "move it to the service",
	} {
		if _, err := Load(t.Context(), piped(file)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", file, err, want)
		}
	}
}

func TestBackupNotices(t *testing.T) {
	for backup, want := range map[string]string{
		`{max_pause: 5}`:  "web: x-tug.backup.max_pause: 5 means 5ms",
		`{command: dump}`: "web: x-tug.backup.command: there is no restore command",
	} {
		result, err := Load(t.Context(), piped(withBackup("service", backup)))
		if err != nil {
			t.Fatal(err)
		}
		if !slices.ContainsFunc(result.Notices, func(notice string) bool { return strings.HasPrefix(notice, want) }) {
			t.Errorf("%s: got %q, want %s", backup, result.Notices, want)
		}
	}
}
