package loss

import (
	"fmt"
	"strings"
	"testing"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

const (
	pgData = "/var/lib/postgresql/data"
	pg     = "db postgres:17 volume:pg:" + pgData
)

// configured is project, with a variable or a command for the first service after " | ".
func configured(text string) *tugv1.Project {
	text, setting, _ := strings.Cut(text, " | ")
	p := project(text)
	if spec := p.Services[0].Container; strings.HasPrefix(setting, "-") {
		spec.Command = &tugv1.Arguments{Values: strings.Fields(setting)}
	} else if name, value, ok := strings.Cut(setting, "="); ok {
		spec.Environment = map[string]string{name: value}
	}
	return p
}

func wantRefusal(t *testing.T, err error, refusal string) {
	t.Helper()
	if (err == nil) != (refusal == "") || !strings.Contains(fmt.Sprint(err), refusal) {
		t.Errorf("got %v, want %q", err, refusal)
	}
}

func TestAServiceFindsItsDataWhereItLooks(t *testing.T) {
	const (
		folder = "db postgres:17 data:state/pg:" + pgData
		web    = "; web app volume:earlier:/uploads"
		pg18   = "db postgres:18-alpine volume:pg:/var/lib/postgresql"
		mysql  = "db mysql:8 volume:pg:/var/lib/mysql"
	)
	for name, c := range map[string]struct{ was, now, refusal string }{
		"a mistyped target":      {pg, "db postgres:17 volume:pg:/var/lib/postgres/data", "the volume pg would not be mounted at its data directory"},
		"a built image's":        {"db tug-build/shop/db volume:pg:" + pgData, "db tug-build/shop/db volume:pg:/pg", "--leave-data db"},
		"the parent as target":   {folder, "db postgres:17 data:state/pg:/var/lib/postgresql", "in state/pg/data, and not in state/pg"},
		"both parents":           {"db postgres:17 bind:/srv/data:" + pgData, "db postgres:17 bind:/srv:/var/lib/postgresql", "would hide"},
		"the parent as source":   {folder, "db postgres:17 data:state:" + pgData, "in state, and not in state/pg"},
		"another's volume":       {folder + web, "db postgres:17 volume:earlier:" + pgData + web, "holds the data of web"},
		"an app with another's":  {"api app volume:pg:/files" + web, "api app volume:earlier:/files" + web, "holds the data of web"},
		"swapped volumes":        {pg + " volume:earlier:/dumps", "db postgres:17 volume:pg:/dumps volume:earlier:" + pgData, "not in pg"},
		"PGDATA added":           {pg, pg + " | PGDATA=" + pgData + "/pgdata", "would change from " + pgData + " to " + pgData + "/pgdata"},
		"PGDATA removed":         {pg + " | PGDATA=" + pgData + "/pgdata", pg, "would change"},
		"PGDATA added to 18":     {pg18, pg18 + " | PGDATA=" + pgData, "would change from /var/lib/postgresql/18/docker"},
		"18 with 17's mount":     {pg, "db postgres:18 volume:pg:" + pgData, "/var/lib/postgresql/18/docker"},
		"a flag":                 {mysql, mysql + " | --datadir=/var/lib/mysql/new", "would change"},
		"an image's volume left": {"cache redis", "cache redis | --dir /data/new", "would change"},
		"renamed and mistyped":   {pg, "main postgres:17 volume:pg:/pg", "--leave-data main"},

		"no change":                {pg, pg, ""},
		"the default spelled out":  {pg, pg + " | PGDATA=" + pgData + "/", ""},
		"mount and PGDATA move":    {pg, "db postgres:17 volume:pg:/pg | PGDATA=/pg", ""},
		"mount and flag move":      {mysql, "db mariadb volume:pg:/db | --datadir /db", ""},
		"latest pinned":            {"db postgres volume:pg:/var/lib/postgresql", pg18, ""},
		"an earlier volume":        {pg, "db postgres:17 volume:earlier:" + pgData, ""},
		"a tmpfs":                  {pg, "db postgres:17 tmpfs::" + pgData, ""},
		"its dumps moved":          {pg + " volume:earlier:/dumps", pg + " volume:earlier:/backups", ""},
		"uploads moved":            {"web app volume:pg:/data", "web app volume:pg:/srv/uploads", ""},
		"a sidecar's mount moved":  {"backup cron volume:pg:" + pgData + "; " + pg, "backup cron volume:pg:/source; " + pg, ""},
		"a database with no data":  {"db postgres:17 volume:unused:" + pgData, "db postgres:17 volume:unused:/pg", ""},
		"an app that shares .env":  {"web app volume:pg:/data", "web app volume:pg:/data | PGDATA=/data/pg", ""},
		"a renamed service's data": {pg, "main postgres:17 volume:pg:" + pgData, ""},
	} {
		t.Run(name, func(t *testing.T) {
			change := Change{Was: configured(c.was), Now: configured(c.now), Pins: pins}
			wantRefusal(t, change.CheckData(nil), c.refusal)
			wantRefusal(t, change.CheckData([]string{"db", "api", "cache"}), "")
		})
	}
}

func TestReplicasDoNotShareADatabaseDirectory(t *testing.T) {
	// Each letter of nodes is a replica on the node of that name.
	layout := func(nodes string) *tugv1.Layout {
		l := &tugv1.Layout{}
		for _, node := range nodes {
			l.Replicas = append(l.Replicas, &tugv1.Replica{Service: "db", Node: string(node)})
		}
		return l
	}
	for name, c := range map[string]struct{ service, running, wanted, refusal string }{
		"a volume":          {pg, "a", "aa", "db: 2 replicas on a would write to one database directory, " + pgData},
		"a first deploy":    {pg, "", "abb", "2 replicas on b"},
		"a folder":          {"db postgres data:pgdata:" + pgData, "a", "aa", "use a named volume with x-tug.shared"},
		"a node's path":     {"db mongo:8 bind:/srv/mongo:/data/db", "a", "aa", "/data/db"},
		"an unknown image":  {"db tug-build/shop/db volume:pg:/var/lib/mysql", "a", "aa", "set x-tug.shared"},
		"PostgreSQL 18":     {"db postgres:18 volume:pg:/var/lib/postgresql", "a", "aa", "18/docker"},
		"PGDATA":            {"db postgis/postgis:17-3.5 volume:pg:/pg | PGDATA=/pg/data", "a", "aa", "/pg/data"},
		"more than now run": {"db redis:7 volume:pg:/data", "aa", "aaa", "3 replicas"},

		"as many as now run": {pg, "aa", "aa", ""},
		"one on each node":   {pg, "a", "ab", ""},
		"a volume each":      {"db postgres own::" + pgData, "a", "aa", ""},
		"no mount":           {"db redis", "a", "aa", ""},
		"only dumps":         {"db postgres volume:pg:/dumps", "a", "aa", ""},
		"readers":            {pg + ":ro", "a", "aa", ""},
		"uploads":            {"db app volume:uploads:/data", "a", "aaa", ""},
		"WordPress":          {"db wordpress volume:html:/var/www/html", "a", "aa", ""},
	} {
		t.Run(name, func(t *testing.T) {
			change := Change{Was: configured(c.service), Now: configured(c.service)}
			wantRefusal(t, change.CheckWriters(layout(c.running), layout(c.wanted)), c.refusal)
		})
	}
	t.Run("a shared volume", func(t *testing.T) {
		change := Change{Now: project(pg)}
		change.Now.Volumes[0].Shared = true
		wantRefusal(t, change.CheckWriters(nil, layout("aa")), "")
	})
	t.Run("a mount added to two replicas", func(t *testing.T) {
		change := Change{Was: project("db postgres:17"), Now: project(pg)}
		wantRefusal(t, change.CheckWriters(layout("aa"), layout("aa")), "2 replicas")
	})
}
