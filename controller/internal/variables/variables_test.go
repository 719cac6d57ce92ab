package variables

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/compat"
	"github.com/tugctl/tug/internal/manifest/compose"
	"github.com/tugctl/tug/internal/model"
)

type files = map[string]string

// load reads a project of one service, web, that has these keys. The file "shell" is a variable of the environment.
func load(t *testing.T, keys string, others files, secrets ...string) *compose.Result {
	t.Helper()
	dir, all := t.TempDir(), files{"compose.yaml": "services:\n  web:\n    image: app\n    " + keys}
	maps.Copy(all, others)
	for name, text := range all {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	options := compose.Options{Dir: dir, ProjectName: "shop", Environ: strings.Fields(others["shell"]), Secrets: append([]string{}, secrets...)}
	result, err := compose.Load(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

// asFirstReleased returns a project as the first release of Tug stored it.
func asFirstReleased(p *tugv1.Project) *tugv1.Project { return compat.AtLevel(p, 1) }

func TestADeployLosesNoValueUnasked(t *testing.T) {
	const (
		optional = "env_file: [{path: app.env, required: false}]"
		layered  = "env_file: [base.env, {path: app.env, required: false}]"
		asFile   = "secrets: [pw]\nsecrets: {pw: {file: pw.txt}}"
		off      = "\n  tool: {image: a, profiles: [dev], command: a $A, environment: [A], user: '${A:-a}'}"
	)
	dotEnv, appEnv := files{".env": "A=hunter2"}, files{"app.env": "B=b\nA=hunter2"}
	both := files{"base.env": "A=dev", "app.env": "A=hunter2"}
	for name, c := range map[string]struct {
		keys, newKeys string
		before, after files
		// lost is what the refusal says, or empty if there is none.
		lost string
	}{
		"unset":             {keys: "command: a $A", before: dotEnv, lost: "A: not set here"},
		"empty in .env":     {keys: "command: a $A", before: dotEnv, after: files{".env": "A="}, lost: "A: empty here"},
		"empty in CI":       {keys: "environment: [A]", before: dotEnv, after: files{".env": "A=hunter2", "shell": "A="}, lost: "A: empty here"},
		"soft default":      {keys: "command: a ${A:-dev}", before: dotEnv, lost: "A: empty here, or left to a default"},
		"hard default":      {keys: "command: a ${A-dev}", before: dotEnv, lost: "A: empty here, or left to a default"},
		"in a hook":         {keys: "post_start: [{command: a, environment: [A]}]", before: dotEnv, lost: "A: empty here"},
		"a build argument":  {keys: "build: {args: [A]}", before: dotEnv, lost: "A: empty here"},
		"a config":          {keys: "configs: [c]\nconfigs: {c: {environment: A}}", before: dotEnv, after: files{".env": "A="}, lost: "A: empty here"},
		"absent env_file":   {keys: optional, before: appEnv, lost: "A, B: app.env is absent or empty"},
		"empty env_file":    {keys: optional, before: appEnv, after: files{"app.env": "\n"}, lost: "A, B: app.env is absent or empty"},
		"cut env_file":      {keys: optional, before: appEnv, after: files{"app.env": "B=b\n"}, lost: "A: "},
		"blank in env_file": {keys: optional, before: appEnv, after: files{"app.env": "B=b\nA="}, lost: "A: "},
		"an earlier file's": {keys: layered, before: both, after: files{"base.env": "A=dev"}, lost: "A: app.env is absent or empty"},
		"empty secret":      {keys: asFile, before: files{"pw.txt": "hunter2"}, after: files{"pw.txt": ""}, lost: "pw: an empty secret"},
		"on and off":        {keys: "command: a $A" + off, before: dotEnv, lost: "A: not set here"},
		"extends one off":   {keys: "extends: tool\n    profiles: !reset []" + off, before: dotEnv, lost: "A: not set here"},
		"names a profile":   {keys: "\n  tool: {image: a, profiles: ['${A:-dev}']}", before: dotEnv, lost: "A: empty here"},

		"blank is written":     {keys: "command: a $A", newKeys: "command: a ${A:-}", before: dotEnv},
		"was the default":      {keys: "command: a ${A:-hunter2}", before: dotEnv},
		"set to the default":   {keys: "command: a ${A:-dev}", before: dotEnv, after: files{".env": "A=dev"}},
		"never had a value":    {keys: "command: a $A ${B:-b}\n    " + optional},
		"edited":               {keys: layered, before: both, after: files{"base.env": "A=dev", "app.env": "A=new"}},
		"env_file is dropped":  {keys: optional, newKeys: "init: true", before: appEnv},
		"key is dropped":       {keys: "environment: {A: a}", newKeys: "init: true"},
		"moved to environment": {keys: optional, newKeys: "environment: {A: '', B: c}\n    " + optional, before: appEnv},
		"its service is off":   {keys: off, before: dotEnv},
		"is switched off":      {keys: strings.Replace(off, "[dev]", "[]", 1), newKeys: off, before: dotEnv},
		"variable is deleted":  {keys: "command: a $A", newKeys: "command: a", before: dotEnv},
		"becomes a literal":    {keys: "environment: {A: $A}", newKeys: "environment: {A: a}", before: dotEnv},
		"always empty secret":  {keys: asFile, before: files{"pw.txt": ""}, after: files{"pw.txt": ""}},
	} {
		t.Run(name, func(t *testing.T) {
			if c.newKeys == "" {
				c.newKeys = c.keys
			}
			running, next := load(t, c.keys, c.before).Project, load(t, c.newKeys, c.after)
			for _, running := range []*tugv1.Project{running, asFirstReleased(running)} {
				err := CheckDeploy(running, next.Project, nil, Intent{Empty: next.EmptyVariables})
				if text := fmt.Sprint(err); (err == nil) != (c.lost == "") || !strings.Contains(text, c.lost) || strings.Contains(text, "hunter2") {
					t.Fatalf("got %v, want %q", err, c.lost)
				}
				if err == nil {
					continue
				}
				_, names, _ := strings.Cut(err.Error(), "--allow-unset ")
				if err := CheckDeploy(running, next.Project, nil, Intent{next.EmptyVariables, strings.Split(names, ",")}); err != nil {
					t.Errorf("with the flag that it suggests: %v", err)
				}
			}
		})
	}
}

func TestAKeyOfTheComposeFileMayGoBesideAnEnvFile(t *testing.T) {
	appEnv := files{"app.env": "B=b"}
	running, next := load(t, "env_file: app.env\n    environment: {A: a}", appEnv), load(t, "env_file: app.env", appEnv)
	if err := CheckDeploy(running.Project, next.Project, nil, Intent{}); err != nil {
		t.Error(err)
	}
}

func TestAStoredSecretThatAnEnvFileNamedNeedsOnlyAKey(t *testing.T) {
	const keys = "env_file: [{path: app.env, required: false}]"
	const addKey, store = "Stored already, and lacking only a bare key under `environment`: PW in web\n", "`tugctl secret set`"
	for content, othersLost := range map[string]bool{"PW=hunter2": false, "PW=hunter2\nOTHER=a": true} {
		// The secret was stored after the running release, or before it.
		for _, known := range [][]string{nil, {"PW"}} {
			running := load(t, keys, files{"app.env": content}, known...).Project
			got := fmt.Sprint(CheckDeploy(running, load(t, keys, nil, "PW").Project, storing("hunter2"), Intent{}))
			if !strings.Contains(got, addKey) || strings.Contains(got, store) != othersLost {
				t.Errorf("after %q, got %s", content, got)
			}
			fixed := load(t, keys+"\n    environment: [PW]", nil, "PW").Project
			if err := CheckDeploy(running, fixed, storing("hunter2"), Intent{AllowUnset: []string{"OTHER"}}); err != nil {
				t.Errorf("with the key: %v", err)
			}
		}
	}
}

func storing(value string) Stored {
	return Stored{"PW": {Name: "PW", Value: []byte(value), Stored: true, Version: 1}}
}

func TestARollbackBringsBackNoReplacedValue(t *testing.T) {
	const external = "secrets: [db]\nsecrets: {db: {external: true, name: PW}}"
	old := files{".env": "PW=revoked\nOTHER=revoked", "app.env": "PW=revoked", "pw.txt": "revoked"}
	for name, c := range map[string]struct {
		then, now string
		// readable means that the old value can be read, and so is let through if it is today's.
		readable bool
	}{
		"a variable":         {"environment: {DSN: 'db://u:${PW}@db'}", "environment: {DSN: 'db://u:${PW}@other'}", true},
		"a bare key":         {"environment: [PW]", "environment: [PW]", true},
		"an env_file":        {"env_file: app.env", "env_file: app.env", true},
		"a literal":          {"environment: {DB: revoked}", "environment: {DB: $PW}", true},
		"another variable":   {"environment: {DB: $OTHER}", "environment: {DB: $PW}", true},
		"a default":          {"environment: {DB: '${NONE:-revoked}'}", "environment: {DB: $PW}", true},
		"an argument":        {"command: a --password revoked", "command: a -v --password $PW", true},
		"a health check":     {"healthcheck: {test: a --pw=revoked}", "healthcheck: {test: a --pw=$PW}", true},
		"a place since gone": {"command: a $PW", "init: true", false},
		"a secret's file":    {"secrets: [db]\nsecrets: {db: {file: pw.txt}}", external, false},
		"a secret's source":  {"secrets: [db]\nsecrets: {db: {environment: PW}}", "secrets: [db]\nsecrets: {db: {environment: PW}}", false},
	} {
		t.Run(name, func(t *testing.T) {
			target, running := load(t, c.then, old).Project, load(t, c.now, old, "PW").Project
			for _, target := range []*tugv1.Project{target, asFirstReleased(target)} {
				for value, refused := range map[string]bool{"new": true, "revoke": true, "revoked": !c.readable} {
					if got := Superseded(target, running, []*tugv1.Project{running}, storing(value)); slices.Equal(got, []string{"PW"}) != refused {
						t.Errorf("with %q stored, got %v", value, got)
					}
				}
				if got := Superseded(target, running, []*tugv1.Project{running}, nil); len(got) > 0 {
					t.Errorf("with nothing stored, got %v", got)
				}
			}
		})
	}
}

func TestARollbackWithStoredSecretsAloneIsLetThrough(t *testing.T) {
	for then, now := range map[string]string{
		"environment: {DSN: 'db://u:${PW}@db'}":               "environment: {DSN: 'db://u:${PW}@other'}",
		"environment: {DSN: 'db://db'}":                       "environment: {DSN: 'db://u:${PW}@db'}",
		"command: serve":                                      "command: serve --token $PW",
		"environment: {PW: own, DB: $PW}":                     "environment: {PW: own, DB: $PW}",
		"\n  tool: {image: a, profiles: [dev], command: $PW}": "init: true",
	} {
		target, running := load(t, then, nil, "PW").Project, load(t, now, nil, "PW").Project
		if got := Superseded(target, running, []*tugv1.Project{running}, storing("new")); len(got) > 0 {
			t.Errorf("%s: got %v", then, got)
		}
	}
}

func TestARollbackBringsBackNoReplacedPasswordFile(t *testing.T) {
	const route = "x-tug: {ingress: {host: a.com, basic_auth: PW}}"
	target := load(t, route+"\nsecrets: {PW: {file: users}}", files{"users": "ann:{SHA}W6ph5Mm5Pz8GgiULbPgzG37mj9g="}).Project
	running := load(t, route, nil, "PW").Project
	if got := Superseded(target, running, []*tugv1.Project{running}, storing("new")); !slices.Equal(got, []string{"PW"}) {
		t.Errorf("got %v", got)
	}
}

func TestAnOldValueIsFoundInAnyText(t *testing.T) {
	project := func(value string) *tugv1.Project {
		return &tugv1.Project{Services: []*tugv1.Service{{Name: "web", Container: &tugv1.ContainerSpec{Environment: map[string]string{"A": value}}}}}
	}
	around, password := rapid.StringMatching(`[a-c :=@"]{0,8}`), rapid.StringMatching(`[x-z]{1,3}`)
	rapid.Check(t, func(t *rapid.T) {
		before, after, old, today := around.Draw(t, "before"), around.Draw(t, "after"), password.Draw(t, "old"), password.Draw(t, "today")
		running := project(before + model.Reference("PW") + after)
		got := Superseded(project(before+old+after), running, []*tugv1.Project{running}, storing(today))
		if (len(got) > 0) != (old != today) {
			t.Fatalf("got %v", got)
		}
	})
}

func TestPendingAndOverridden(t *testing.T) {
	stored := storing("new")
	for keys, want := range map[string]string{
		"command: a $PW":         "[PW] []",
		"env_file: .env":         "[PW] [PW]",
		"environment: {PW: own}": "[] [PW]",
		"init: true":             "[] []",
	} {
		project := load(t, keys, files{".env": "PW=old"}).Project
		if got := fmt.Sprint(Pending(project, nil, stored), Overridden(project, stored)); got != want {
			t.Errorf("%s: got %s, want %s", keys, got, want)
		}
	}
	mixed := load(t, "environment: [PW]", nil, "PW").Project
	mixed.Secrets[0].Version, mixed.Services[0].Container.Secrets["PW"] = 1, 2
	if got := Pending(mixed, nil, stored); !slices.Equal(got, []string{"PW"}) {
		t.Errorf("with one service on another version, got %v", got)
	}
}
