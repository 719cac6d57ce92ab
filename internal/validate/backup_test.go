package validate

import (
	"strings"
	"testing"
)

func TestServiceBackup(t *testing.T) {
	long := strings.Repeat(secret, 5000)
	expectOfWeb(t, "backup{%s}", map[string]string{
		`enabled:false`: "",
		`schedule:"30 2 * * 1-5" verify:"never" timeout{seconds:60} max_pause{} retention{last:1}`: "",
		`command:"dump" restore:"load"`: "",
		`preset:"none"`:                 "",

		`schedule:"daily"`:           `x-tug.backup.schedule: "daily" is not valid: write five fields`,
		`verify:"0 0 31 2 *"`:        `x-tug.backup.verify: "0 0 31 2 *" is neither "never" nor a valid schedule: it never fires`,
		`timeout{}`:                  "x-tug.backup.timeout: 0s is out of range",
		`timeout{seconds:604801}`:    "x-tug.backup.timeout: 168h0m1s is out of range",
		`timeout{seconds:-1}`:        "x-tug.backup.timeout: the duration is negative",
		`max_pause{seconds:601}`:     "x-tug.backup.max_pause: 10m1s is too long",
		`retention{}`:                "x-tug.backup.retention: it keeps nothing",
		`retention{weekly:1001}`:     "x-tug.backup.retention.weekly: 1001 is too large",
		`exclude:"a"`:                "x-tug.backup.exclude: only a volume can have it",
		`preset:"oracle"`:            `x-tug.backup.preset: "oracle" is not valid`,
		`preset:"mysql" command:"a"`: "x-tug.backup.preset: command says how to back the service up too",
		`restore:"load"`:             "x-tug.backup.restore: it loads the output of command, which is not set",
		`command:["","hunter2"]`:     "x-tug.backup.command: its first item is blank",
	})
	p := shop()
	merge(t, p.Services[1], `backup{command:"`+long+`"}`)
	expect(t, p, "web: x-tug.backup.command: it is longer than 32 KiB")
}

func TestVolumeBackup(t *testing.T) {
	for text, want := range map[string]string{
		`exclude:["*.log","/cache/","a/**/b","[ab]?","\\[x","#recycle"]`: "",

		`max_pause{}`:    "max_pause: a volume cannot have it",
		`preset:"none"`:  "preset: only a service can have it",
		`schedule:"* *"`: `schedule: "* *" is not valid`,
		`exclude:""`:     `exclude: "" is blank`,
		`exclude:"!a"`:   `exclude: "!a" starts with !`,
		`exclude:"a\nb"`: `exclude: "a\nb" has a line break`,
		`exclude:"a "`:   `exclude: "a " starts or ends with a space`,
		`exclude:"/**"`:  `exclude: "/**" has only wildcards`,
		`exclude:"./a"`:  `exclude: "./a" has "."`,
		`exclude:"a[b"`:  `exclude: "a[b" has an unclosed [`,

		strings.Repeat(`exclude:"a" `, 101): "exclude: there are 101 patterns",
	} {
		p := shop()
		merge(t, p.Volumes[0], "backup{"+text+"}")
		if want != "" {
			want = "volume data: x-tug.backup." + want
		}
		expect(t, p, want)
	}
}

func TestProjectBackup(t *testing.T) {
	for text, want := range map[string]string{
		`schedule:"@weekly" max_pause{seconds:1}`: "",

		`max_pause{seconds:3600}`: "x-tug.backup.max_pause: 1h0m0s is too long",
		`retention{}`:             "x-tug.backup.retention: it keeps nothing",
		`exclude:"a"`:             "x-tug.backup.exclude: only a volume can have it",
		`command:"a"`:             "x-tug.backup.command: only a service can have it",
		`restore:"a"`:             "x-tug.backup.restore: only a service can have it",
	} {
		p := shop()
		merge(t, p, "backup{"+text+"}")
		expect(t, p, want)
	}
}
