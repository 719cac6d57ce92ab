package compose

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/sirupsen/logrus"
	"golang.org/x/text/encoding/unicode"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/testing/protocmp"
)

var update = flag.Bool("update", false, "rewrite the golden files")

// web is the start of a file, to which a test adds keys of the service.
const web = "services:\n  web:\n    image: app\n"

type files = map[string]string

// folder writes a project named "app".
func folder(t *testing.T, contents files) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "App")
	for name, text := range contents {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func piped(text string, environ ...string) Options {
	return Options{Files: []string{"-"}, Stdin: strings.NewReader(text), ProjectName: "app", Environ: environ, Secrets: stored}
}

type failer interface {
	Helper()
	Fatalf(string, ...any)
}

func mustLoad(t failer, opts Options) *Result {
	t.Helper()
	result, err := Load(context.Background(), opts)
	if err != nil {
		t.Fatalf("Load: %v", err)
	}
	return result
}

func equal[T any](t failer, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
}

func readTestdata(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestEveryKey(t *testing.T) {
	result := mustLoad(t, Options{Files: []string{"testdata/every-key.yaml"}, Environ: []string{"FROM_SHELL=a$b"}})
	var got bytes.Buffer
	if err := json.Indent(&got, []byte(protojson.Format(result.Project)), "", "  "); err != nil {
		t.Fatal(err)
	}
	if *update {
		if err := os.WriteFile("testdata/every-key.json", append(got.Bytes(), '\n'), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	equal(t, got.String()+"\n", readTestdata(t, "every-key.json"))
}

func TestFindingFilesAndNames(t *testing.T) {
	image := func(name string) string { return "services: {web: {image: '" + name + "'}}\n" }
	for name, test := range map[string]struct {
		files       files
		opts        Options
		name, image string
	}{
		"discovery":           {files{"docker-compose.yml": image("a")}, Options{}, "app", "a"},
		"override":            {files{"compose.yaml": image("a"), "compose.override.yaml": image("b")}, Options{}, "app", "b"},
		"empty override":      {files{"compose.yaml": image("a"), "compose.override.yaml": ""}, Options{}, "app", "a"},
		"from below":          {files{"compose.yaml": image("$I"), ".env": "I=a", "src/x": ""}, Options{Dir: "src"}, "app", "a"},
		"files in order":      {files{"ops/a.yml": image("a"), "b.yml": image("$I"), "ops/.env": "I=b", ".env": "I=c"}, Options{Files: []string{"ops/a.yml", "b.yml"}}, "ops", "b"},
		"COMPOSE_FILE":        {files{"a.yml": image("a"), "b.yml": image("b"), ".env": "COMPOSE_FILE=a.yml,b.yml\nCOMPOSE_PATH_SEPARATOR=,"}, Options{}, "app", "b"},
		"standard input":      {files{".env": "I=a"}, Options{Files: []string{"-"}}, "app", "a"},
		"shell over .env":     {files{"compose.yaml": image("$I"), ".env": "I=a"}, Options{Environ: []string{"I=b"}}, "app", "b"},
		"env files":           {files{"compose.yaml": image("$I$J"), ".env": "J=x", "1": "I=a", "2": "I=${I}b"}, Options{EnvFiles: []string{"1", "2"}}, "app", "ab"},
		"COMPOSE_ENV_FILES":   {files{"compose.yaml": image("$I"), ".env": "I=a", "1": "I=b"}, Options{Environ: []string{"COMPOSE_ENV_FILES=1"}}, "app", "b"},
		"disabled .env":       {files{"compose.yaml": image("${I:-b}"), ".env": "I=a"}, Options{Environ: []string{"COMPOSE_DISABLE_ENV_FILE=1"}}, "app", "b"},
		".env folder":         {files{"compose.yaml": image("a"), ".env/pyvenv.cfg": ""}, Options{}, "app", "a"},
		"name key":            {files{"compose.yaml": "name: ${N:-My Shop}\n" + image("$COMPOSE_PROJECT_NAME")}, Options{}, "myshop", "myshop"},
		"variable over key":   {files{"compose.yaml": "name: a\n" + image("a"), ".env": "COMPOSE_PROJECT_NAME=b"}, Options{}, "b", "a"},
		"option over all":     {files{"compose.yaml": image("a"), ".env": "COMPOSE_PROJECT_NAME=b"}, Options{ProjectName: "c"}, "c", "a"},
		"profile":             {files{"compose.yaml": web + "    profiles: [p]"}, Options{Profiles: []string{"p"}}, "app", "app"},
		"COMPOSE_PROFILES":    {files{"compose.yaml": web + "    profiles: [p]", ".env": "COMPOSE_PROFILES=o, p"}, Options{}, "app", "app"},
		"include":             {files{"compose.yaml": "include: [sub/c.yml]", "sub/c.yml": image("$I"), "sub/.env": "I=a"}, Options{}, "app", "a"},
		"extends from a file": {files{"compose.yaml": "services: {w: {extends: {file: b.yml, service: web}}}", "b.yml": image("a")}, Options{}, "app", "a"},
	} {
		t.Run(name, func(t *testing.T) {
			opts := test.opts
			opts.Dir, opts.Stdin = filepath.Join(folder(t, test.files), opts.Dir), strings.NewReader(image("$I"))
			project := mustLoad(t, opts).Project
			equal(t, project.Name, test.name)
			equal(t, project.Services[0].Container.Image, test.image)

			opts.Stdin = strings.NewReader(image("$I"))
			alone, err := ProjectName(t.Context(), opts)
			if err != nil || alone != test.name {
				t.Errorf("ProjectName = %q, %v; want %q", alone, err, test.name)
			}
		})
	}
}

func TestProjectNameNeedsNoValidProject(t *testing.T) {
	refused := folder(t, files{"compose.yaml": "name: shop\nservices: {web: {build: '${DIR:?}', nonsense: 1}}"})
	for _, opts := range []Options{
		{Dir: refused},
		{Dir: t.TempDir(), ProjectName: "shop"},
		{Dir: t.TempDir(), Environ: []string{"COMPOSE_PROJECT_NAME=shop"}},
	} {
		if name, err := ProjectName(t.Context(), opts); name != "shop" || err != nil {
			t.Errorf("ProjectName(%+v) = %q, %v", opts, name, err)
		}
	}
	for _, opts := range []Options{
		{ProjectName: "../shop"},
		{Dir: folder(t, files{"compose.yaml": "name: $UNSET\n" + web})},
	} {
		if name, err := ProjectName(t.Context(), opts); err == nil {
			t.Errorf("ProjectName(%+v) = %q, want an error", opts, name)
		}
	}
}

func TestNoFile(t *testing.T) {
	opts := Options{Dir: t.TempDir()}
	_, loadErr := Load(t.Context(), opts)
	_, nameErr := ProjectName(t.Context(), opts)
	if !errors.Is(loadErr, ErrNoFile) || !errors.Is(nameErr, ErrNoFile) {
		t.Errorf("got %v and %v, want ErrNoFile", loadErr, nameErr)
	}
	opts.Files = []string{"absent.yaml"}
	if _, err := Load(t.Context(), opts); errors.Is(err, ErrNoFile) || err == nil || !strings.Contains(err.Error(), "absent.yaml") {
		t.Errorf("a named file that is missing gave %v", err)
	}
}

func TestEnvironmentPrecedence(t *testing.T) {
	dir := folder(t, files{
		"compose.yaml": web + "    environment: [OWN=own, SHELL_VAR, UNSET]\n    env_file: [a.env, b.env, {path: c.env, format: raw}]",
		"a.env":        "OWN=a\nLAST=a\nUNSET=a\nBARE",
		"b.env":        "LAST=${LAST}b\nQUOTED='$x y'",
		"c.env":        "# comment\n RAW=\"$x\"\nRAW_BARE\nRAW_UNSET",
	})
	project := mustLoad(t, Options{Dir: dir, Environ: []string{"SHELL_VAR=s", "BARE=b", "RAW_BARE=r"}}).Project
	equal(t, project.Services[0].Container.Environment, map[string]string{
		"OWN": "own", "SHELL_VAR": "s", "LAST": "ab", "BARE": "b", "QUOTED": "$x y", "RAW": `"$x"`, "RAW_BARE": "r",
	})
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	load := func(t *testing.T, save func(string) string) *Result {
		return mustLoad(t, Options{Dir: folder(t, files{
			"compose.yaml":          save(readTestdata(t, "every-key.yaml")),
			"compose.override.yaml": save("services: {db: {env_file: db.env}}\n"),
			"labels.txt":            save(readTestdata(t, "labels.txt")),
			".env":                  save("FROM_SHELL=naïve\nREPLICAS=4\n"),
			"db.env":                save("FIRST=日本\nKEY=\"one\ntwo\"\n"),
		})})
	}
	crlf := func(s string) string { return strings.ReplaceAll(s, "\n", "\r\n") }
	utf16 := func(order unicode.Endianness) func(string) string {
		return func(s string) string {
			encoded, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(crlf(s))
			if err != nil {
				t.Fatal(err)
			}
			return encoded
		}
	}
	want := load(t, func(s string) string { return s })
	equal(t, want.Project.Services[0].Container.Environment, map[string]string{"FIRST": "日本", "KEY": "one\ntwo"})
	for name, save := range map[string]func(string) string{
		"CRLF":             crlf,
		"CR":               func(s string) string { return strings.ReplaceAll(s, "\n", "\r") },
		"byte-order mark":  func(s string) string { return "\ufeff" + s },
		"UTF-16LE":         utf16(unicode.LittleEndian),
		"UTF-16BE":         utf16(unicode.BigEndian),
		"no last line end": strings.TrimSpace,
	} {
		t.Run(name, func(t *testing.T) {
			got := load(t, save)
			equal(t, got.Project, want.Project)
			equal(t, got.Notices, want.Notices)
		})
	}
}

func TestNotices(t *testing.T) {
	var stray bytes.Buffer
	logrus.SetOutput(&stray)
	t.Cleanup(func() { logrus.SetOutput(os.Stderr) })

	const file = "version: 3.8\n" + web + `    user: $WHO$WHO
    attach: false
    use_api_socket: false
    x-mine: {anything: 1}
    develop: {watch: [{path: ., action: rebuild}]}
    ports: [{target: 80, name: a}, {target: 90, name: b}]
    volumes: ["/a:/a:ro,cached", "data:/data:z"]
volumes: {data: }
`
	// Twice, because compose-go gives some warnings once in a process.
	for range 2 {
		equal(t, mustLoad(t, piped(file)).Notices, []string{
			"the variable WHO is not set, so it is blank",
			"version: ignored; Compose no longer uses it",
			`volumes: /a:/a:ro,cached: the option "cached" is ignored; use one of ro, rw, nocopy, z, Z, rprivate, private, rshared, shared, rslave, slave`,
			"web: attach: ignored; a deploy does not attach to containers",
			"web: develop: ignored; it is for `docker compose watch`",
			"web: ports.name: ignored; it only describes the port",
			"web: volumes.bind: ignored; the mount on /data is a volume mount",
		})
	}
	equal(t, stray.String(), "")
}

func TestCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Load(ctx, piped(web)); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
