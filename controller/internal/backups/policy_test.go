package backups_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/tugctl/tug/controller/internal/backups"
	"github.com/tugctl/tug/controller/internal/errdefs"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

const (
	pgData   = "pg:/var/lib/postgresql/data"
	commands = `backup {enabled: true command: "save" restore: "load"}`
)

func TestWhatIsBackedUpAndHow(t *testing.T) {
	for name, c := range map[string]struct {
		file   string
		orders []string
		// doubt is part of the plan's notice on a dump that stands for no data.
		doubt string
	}{
		"data with a common writer forms one order": {
			file:   service("app", "app", "x:/x ./y:/y") + service("worker", "app", "./y:/y z:/z") + service("other", "app", "w:/w x:/x:ro"),
			orders: []string{"a: w", "a: ./y, x, z"},
		},
		"nested folders fold into the outermost": {
			file: service("app", "app", "./data/a:/a") + service("other", "app", "./data:/data"), orders: []string{"a: ./data"},
		},
		"a folder above the project's is not inside it": {
			file: service("app", "app", "./.:/app ./../../shared:/shared"), orders: []string{"a: ./., ./../../shared"},
		},
		"an image's volume, but none at a scratch path": {
			file: service("app", "volumes", ""), orders: []string{"a: tug_p_app_1_"},
		},
		"absolute paths, external volumes and drivers wait for a request": {
			file: service("app", "app", "/srv/x:/x ext:/e nfs:/n") + `volumes {name: "ext" external: true} volumes {name: "nfs" driver: "nfs"}`,
		},
		"a service asks for its absolute paths, but never for the system's": {
			file:   service("app", "app", "/srv/x:/x /srv/x/in:/in /srv/ro:/ro:ro /etc/ssl:/ssl /srv/d.sock:/s", "backup {enabled: true}"),
			orders: []string{"a: /srv/x"},
		},
		"a volume overrules its service, and that the project": {
			file: "backup {enabled: false}" + service("app", "app", "x:/x y:/y", "backup {enabled: true}") + service("other", "app", "z:/z w:/w") +
				`volumes {name: "y" backup {enabled: false}} volumes {name: "w" backup {enabled: true}}`,
			orders: []string{"a: w", "a: x"},
		},
		"where writers disagree it is backed up, with the shorter pause": {
			file: "backup {max_pause {seconds: 9}}" + service("app", "app", "x:/x", "backup {enabled: false max_pause {seconds: 7}}") +
				service("other", "app", "x:/x"),
			orders: []string{"a: x, pause 7s"},
		},
		"each node's copy has its own order": {
			file:   service("app", "app", "x:/x", `placement {global: true}`) + `volumes {name: "x" per_node: true}`,
			orders: []string{"a: x", "b: x"},
		},
		"official images and their mirrors have presets": {
			file: service("one", "postgres:17", pgData) + service("two", "mirror.gcr.io/library/mariadb", "m:/var/lib/mysql") +
				service("three", "acme/mysql", "other:/var/lib/mysql"),
			orders: []string{"a: m, mysql of two for [m]", "a: other", "a: pg, postgres of one for [pg]"},
		},
		"a mount inside the database's directory rules a preset out": {
			file: service("db", "postgres:17", pgData+" wal:/var/lib/postgresql/data/pg_wal"), orders: []string{"a: pg, wal"},
		},
		"a preset covers what is at the database's directory": {
			file:   service("db", "postgres:17", pgData+" home:/var/lib/postgresql"),
			orders: []string{"a: home, pg, postgres of db for [pg]"},
		},
		"or around it": {
			file: service("db", "postgres:18", "pg:/var/lib/postgresql"), orders: []string{"a: pg, postgres of db for [pg]"},
		},
		"preset none copies files": {file: service("db", "postgres", pgData, `backup {preset: "none"}`), orders: []string{"a: pg"}},
		"a database that is not backed up is not dumped": {
			file: service("db", "postgres", pgData, "backup {enabled: false}") + service("tmp", "postgres", "") +
				service("abs", "mysql", "/srv/db:/var/lib/mysql"),
		},
		"a database without a replica is copied": {
			file: service("db", "postgres", pgData, `placement {nodes: "a" replicas: 0}`), orders: []string{"a: pg"},
		},
		"a dump cannot stand for a folder that holds more": {
			file:   service("db", "postgres", "./data/pg:/var/lib/postgresql/data") + service("viewer", "app", "./data:/data:ro"),
			orders: []string{"a: ./data, postgres of db for []"}, doubt: "./data holds other files too",
		},
		"nor for a volume that another service writes to": {
			file:   service("db", "postgres", pgData) + service("app", "app", "pg:/pg"),
			orders: []string{"a: pg, postgres of db for []"}, doubt: "app writes to pg too",
		},
		"a command covers its service's sole data": {
			file:   service("app", "app", "x:/x y:/y", commands) + `volumes {name: "y" backup {enabled: true}}`,
			orders: []string{"a: x, y, save of app for [x]"},
		},
		"but not one of several": {
			file:   service("app", "app", "x:/x y:/y", commands),
			orders: []string{"a: x, y, save of app for []"}, doubt: "it writes to x, y",
		},
		"nor any if nothing loads it": {
			file:   service("app", "app", "x:/x", `backup {enabled: true command: "save"}`),
			orders: []string{"a: x, save of app for []"}, doubt: "set x-tug.backup.restore",
		},
		"a command without data runs in one replica": {
			file: service("app", "app", "", commands, `placement {global: true}`), orders: []string{"a: save of app for []"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			if strings.Contains(c.file, "replicas: 0") {
				w.deploy(strings.ReplaceAll(c.file, "replicas: 0", ""))
			}
			notices := strings.Join(w.deploy(c.file), "\n")
			if !strings.Contains(notices, c.doubt) || strings.Contains(notices, "stands for none") != (c.doubt != "") {
				t.Errorf("the plan says %q, want %q", notices, c.doubt)
			}
			w.answer = works
			w.run()
			for i, order := range w.transcript {
				if start, _, found := strings.Cut(order, "tug_p_app_1_"); found && !strings.Contains(order, ",") {
					w.transcript[i] = start + "tug_p_app_1_"
				}
			}
			same(t, slices.Sorted(slices.Values(w.transcript)), slices.Sorted(slices.Values(c.orders))...)
			if stored := w.project.State.String(); strings.Contains(stored, "save") || strings.Contains(stored, "load") {
				t.Errorf("the state holds a command: %s", stored)
			}
		})
	}
}

func TestAdoptedFoldersAreBackedUpButOtherAbsolutePathsAreNot(t *testing.T) {
	w := newWorld(t)
	w.deploy(service("app", "app", "/usr/src/shop/data:/data /mnt/media:/media"))
	w.project.Definitions[1].Services[0].Container.Mounts[1].CreateHostPath = true
	w.project.State.Adoption = &tugv1.Adoption{Node: "a", Begun: true, Complete: true, Paths: map[string]string{
		"data": "/usr/src/shop/data", "../../../mnt/media": "/mnt/media",
	}}
	same(t, w.run().Notices,
		"a backup pauses app for up to 5s to copy /usr/src/shop/data; x-tug.backup.max_pause sets the limit",
		"no backup is taken of /mnt/media, since an absolute path is backed up only on request; set x-tug.backup to true or false on its service")
	w.saw("a: /usr/src/shop/data", "/usr/src/shop/data was taken")
}

func TestDataThatHasLeftTheFileIsNotBackedUp(t *testing.T) {
	w := newWorld(t)
	w.deploy(service("app", "app", "x:/x"), service("old", "app", "y:/y"))
	w.deploy(service("app", "app", "x:/x"))
	w.run()
	w.saw("a: x", "x was taken")
	if _, err := backups.Run(w.draft(), w.in, []string{"y"}); err == nil || err.Error() != "y is not backed up, since no service uses it" {
		t.Errorf("got %v", err)
	}
}

func TestSelect(t *testing.T) {
	w := newWorld(t)
	w.deploy(service("app", "app", "tug_p_files:/f ./up:/up"), service("files", "app", "z:/z"), `volumes {name: "tug_p_files" key: "files"}`)
	data := backups.Data(w.project)
	for names, want := range map[string]string{
		"": "./up tug_p_files z", "app": "./up tug_p_files", "files": "tug_p_files", "up/ z": "./up z", "z z tug_p_files": "tug_p_files z",
	} {
		selected, err := backups.Select(data, strings.Fields(names))
		var got []string
		for _, d := range selected {
			got = append(got, d.Name)
		}
		if err != nil || strings.Join(got, " ") != want {
			t.Errorf("%q selects %v (%v), want %s", names, got, err, want)
		}
	}
	if _, err := backups.Select(data, []string{"app", "nope"}); !errors.Is(err, errdefs.NotFound) {
		t.Errorf("got %v", err)
	}
}

func TestDumpFor(t *testing.T) {
	for name, c := range map[string]struct{ then, now, want string }{
		"as it was":       {service("db", "postgres", pgData), service("db", "postgres", pgData), "postgres of db for [pg]"},
		"renamed":         {service("db", "postgres", pgData), service("main", "postgres", pgData), "postgres of main for [pg]"},
		"backups are off": {service("db", "postgres", pgData), service("db", "postgres", pgData, "backup {enabled: false}"), "postgres of db for [pg]"},
		"another preset":  {service("db", "postgres", pgData), service("db", "postgres", pgData, `backup {preset: "mysql"}`), "db now runs mysql"},
		"a command":       {service("app", "app", "x:/x", commands), service("app", "app", "x:/x", commands), "save of app for [x]"},
		"no restore":      {service("app", "app", "x:/x", commands), service("app", "app", "x:/x"), "has no x-tug.backup.restore"},
		"no service":      {service("app", "app", "x:/x", commands), service("web", "app", ""), "no such service writes to that data"},
		"no data":         {service("app", "app", "", commands), service("app", "app", "", commands), "stands for no data"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.deploy(c.then)
			w.run()
			w.deploy(c.now)
			dump, err := backups.DumpFor(w.project, w.in.Catalog[0])
			if err != nil && !strings.Contains(err.Error(), c.want) || err == nil && describe(&tugv1.BackupOrder{Dumps: []*tugv1.Dump{dump}}) != c.want {
				t.Errorf("got %v (%v), want %s", dump, err, c.want)
			}
		})
	}
}

func TestTheFilesOfAStoppedDatabaseAreCopied(t *testing.T) {
	w := newWorld(t)
	w.deploy(service("db", "postgres", pgData))
	w.project.State.Stopped = []string{"db"}
	w.settle()
	w.run()
	if len(w.orders) != 1 || len(w.orders[0].Items) != 1 || len(w.orders[0].Dumps) > 0 {
		t.Errorf("the orders are %v", w.orders)
	}
}

func TestAPreviewIsBackedUpOnlyIfItAsks(t *testing.T) {
	w := newWorld(t)
	w.project.State.Preview = &tugv1.Preview{}
	w.deploy(service("app", "app", "x:/x"))
	w.wait(2 * day)
	w.notes()
	if len(w.orders) > 0 {
		t.Errorf("unasked, the orders are %v", w.orders)
	}
	w.deploy(service("app", "app", "x:/x"), "preview {backups: true}")
	if w.wait(2 * day); len(w.orders) == 0 {
		t.Error("no backup is taken")
	}
}
