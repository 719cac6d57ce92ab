package compose

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tugctl/tug/internal/manifest/yamlfile"
)

// secret stands wherever a file can hold a password.
const secret = "hunter2"

// stored are the cluster's secrets in most tests.
var stored = []string{"PW", "TOKEN", "db-password"}

// refused checks that the lines of a load's error start with want, in order.
func refused(t *testing.T, contents files, want ...string) {
	t.Helper()
	dir := folder(t, contents)
	_, err := Load(t.Context(), Options{Dir: dir, Secrets: stored})
	if err == nil {
		t.Fatalf("loaded, want %q", want)
	}
	text := strings.ReplaceAll(err.Error(), dir+string(filepath.Separator), "")
	lines := strings.Split(text, "\n")
	ok := len(lines) == len(want) && !strings.Contains(text, secret)
	for i := 0; ok && i < len(want); i++ {
		ok = strings.HasPrefix(lines[i], want[i])
	}
	if !ok {
		t.Errorf("got:\n%s\nwant lines that start with:\n%s", text, strings.Join(want, "\n"))
	}
}

func TestRefusedServiceKeys(t *testing.T) {
	for keys, want := range map[string]string{
		"scale: -1":                             "scale: -1 is negative",
		"provider: {type: a}":                   "provider: not supported: ",
		"configs: [a]":                          `configs: the config "a" is not declared`,
		"links: [db]":                           `depends_on: there is no service "db"`,
		"label_file: absent":                    "label_file: absent: ",
		"security_opt: ['seccomp:absent.json']": "security_opt: the seccomp profile absent.json: ",
		`volumes: ['C:\a:/a']`:                  `volumes: the source "C:`,
		"imgae: a":                              `imgae: unknown key; did you mean "image"?`,
		"healthcheck: {retrys: 1}":              `healthcheck.retrys: unknown key; did you mean "retries"?`,
		"healthcheck: {x-tug: {}}":              "healthcheck.x-tug: has no meaning here",
		"networks: [front]":                     `networks: the network "front" is not declared`,
		"volumes: [data:/data]":                 `volumes: the volume "data" is not declared`,
		"volumes: ['/a:/b:ro:z']":               "volumes: invalid spec",
		"volumes: [{type: image, source: a, target: /a}]": `volumes: the type "image" is not supported`,
		"volumes: /a:/b":                                "volumes: must be a list",
		"ports: ['80:http']":                            `ports: "80:http"`,
		"ports: [{target: 80, published: x}]":           `ports.published: "x" is not a port`,
		"ports: [{target: 80, host_ip: x}]":             `ports: "x" is not an IP address`,
		"ports: ['80:80', '80:81']":                     "ports: host port 80/tcp is published twice",
		"ports: 80":                                     "ports: invalid type",
		"expose: ['80:80']":                             "expose: ",
		"tmpfs: ['/a:ro', '/a/:rw']":                    `tmpfs: "/a" is listed twice`,
		"restart: sometimes":                            `restart: "sometimes" is not a policy`,
		"mem_limit: lots":                               "mem_limit: invalid size",
		"mem_limit: 1.5":                                "mem_limit: 1.5 is not a size",
		"labels: [tug.project=a]":                       `labels: "tug.project"`,
		"depends_on: [db]":                              `depends_on: there is no service "db"`,
		"depends_on: [web]":                             "depends_on: web -> web is a cycle",
		"env_file: absent.env":                          "env_file: absent.env: ",
		"command: echo 'hunter2":                        "command: invalid command line",
		"environment: {A: 'hunter2${'}":                 `environment.A: "${" does not start a variable`,
		"environment: {A: '${B:?ask ops}'}":             "environment.A: required variable B is missing a value: ask ops",
		"environment: [{A: hunter2}]":                   "environment.[0]: the entry is a mapping",
		"environment: {A: [hunter2]}":                   "environment: A must be a",
		"environment: {A=hunter2: b}":                   `environment.A: the name contains "="`,
		`environment: {A: "hunter2\0"}`:                 "environment.A: contains a NUL",
		`"\e[2J": 1`:                                    `\x1b[2J: unknown key`,
		"x-tug: {backup: []}":                           "x-tug.backup: must be a single value",
		"x-tug: {replica: 2}":                           `x-tug.replica: unknown key; did you mean "replicas"?`,
		"x-tug: {colour: red}":                          "x-tug.colour: unknown key; use one of backup, global, ",
		"x-tug: [replicas]":                             "x-tug: must be a mapping",
		"x-tug: {replicas: -1}":                         `x-tug.replicas: "-1" is not valid`,
		"x-tug: {replicas: [1]}":                        "x-tug.replicas: must be a single value",
		"x-tug: {global: maybe}":                        `x-tug.global: "maybe" is not valid`,
		"x-tug: {placement: {nodes: ''}}":               "x-tug.placement.nodes: the node name is empty",
		"x-tug: {global: no, placement: {global: yes}}": "x-tug.global: differs",
	} {
		t.Run(keys, func(t *testing.T) { refused(t, files{"compose.yaml": web + "    " + keys}, "web: "+want) })
	}
}

func TestRefusedFiles(t *testing.T) {
	for text, want := range map[string]string{
		"":                                  "compose.yaml: empty compose file",
		"- web":                             "compose.yaml: line 1: the document is not a mapping",
		"services: {}":                      "services: there are none",
		"services: {web: }":                 "web: image: not set",
		web + "\tuser: a":                   "compose.yaml: line 4: invalid YAML: indented with a tab",
		"services:\u00a0\n  web: {}":        "compose.yaml: line 2: invalid YAML: mapping values are not allowed in this context; line 1 has a no-break space",
		web + "   user: a":                  "compose.yaml: line 4: invalid YAML",
		web + "    image: b":                `compose.yaml: line 4: the key "image" is already on line 3`,
		web + "    user: caf\xe9":           "compose.yaml: line 4: not UTF-8",
		web + "    depends_on: [1]":         "compose.yaml: services.web.depends_on.0 must be a string",
		web + "include: [absent.yaml]":      "compose.yaml: open absent.yaml",
		web + "volume: {}":                  `volume: unknown key; did you mean "volumes"?`,
		web + "secrets: {a: {driver: a}}":   "secret a: driver: not supported: only Swarm",
		web + "networks: 3":                 "networks: must be a mapping",
		web + "x-tug: {network: mesh}":      `x-tug.network: "mesh" is not valid; write overlay or published`,
		web + "x-tug: {paths: {./a: ship}}": "x-tug.paths: no service mounts ./a",

		web + "networks: {default: {enable_ipv4: false}}":                                         "network default: enable_ipv4: services reach",
		web + "volumes: {a: {x-tug: {backup: daily}}}":                                            `volume a: x-tug.backup: "daily" is not valid; write a schedule such as "@daily"`,
		web + "volumes: {a: {x-tug: {type: nfs}}}":                                                `volume a: x-tug.type: "nfs" is not valid`,
		web + "    depends_on: [db]\n  db: {image: db, profiles: [dev]}":                          `web: depends_on: "db" is not enabled; enable its profile dev`,
		web + "    volumes: [aa:/a, bb:/b]\nvolumes: {aa: {name: bb, driver: d}, bb: {name: bb}}": `web: volumes: the volumes "aa" and "bb"`,
	} {
		t.Run(want, func(t *testing.T) { refused(t, files{"compose.yaml": text}, want) })
	}
}

func TestAllProblemsTogether(t *testing.T) {
	refused(t, files{"compose.yaml": `
services:
  a: {image: $IMAGE, isolation: hyperv, restart: 1, ports: [x]}
  b: {image: b, prots: [], depends_on: [c]}
`},
		"a: isolation: not supported: it is for Windows",
		`a: ports: "x"`,
		"a: restart: must be a string",
		`b: prots: unknown key; did you mean "ports"?`,
		"a: image: not set",
		`b: depends_on: there is no service "c"`,
		"note: these variables are not set, so they are blank: IMAGE",
	)
}

func TestBrokenEnvFilesAreNotQuoted(t *testing.T) {
	for text, want := range map[string]string{
		"A=1\nB='hunter2\nC=3\n": "line 2: unterminated quoted value",
		"A!=hunter2":             "line 1: unexpected character",
		"A=hunter2${":            `"${" in a value`,
		"A=hunter2${B:?}":        "required variable B",
	} {
		refused(t, files{"compose.yaml": web, ".env": text}, ".env: "+want)
		refused(t, files{"compose.yaml": web + "    env_file: a.env", "a.env": text}, "web: env_file: a.env: "+want)
	}
	refused(t, files{"compose.yaml": web + "    env_file: a.env", "a.env": "A=hunter2\xe9"}, "web: environment.A: is not valid UTF-8")
}

func TestLimits(t *testing.T) {
	lines := func(n int, format string) string {
		var text strings.Builder
		for i := range n {
			fmt.Fprintf(&text, format+"\n", i+1, i)
		}
		return text.String()
	}
	bomb := "x-0: &a0 [a]\n" + lines(12, "x-%[1]d: &a%[1]d ["+strings.Repeat("*a%[2]d,", 9)+"]") + web
	const tooMuch = "aliases and variables expand to more than 16 MiB"
	for name, test := range map[string]struct {
		files files
		want  string
	}{
		"size":           {files{"compose.yaml": web + strings.Repeat("#", yamlfile.MaxSize)}, "compose.yaml: larger than the limit"},
		"size of .env":   {files{"compose.yaml": web, ".env": strings.Repeat("#", yamlfile.MaxSize+1)}, ".env: larger than the limit"},
		"alias bomb":     {files{"compose.yaml": bomb}, "compose.yaml: line 1: with its aliases expanded"},
		"included bomb":  {files{"compose.yaml": "include: [b.yml]", "b.yml": bomb}, "b.yml: line 1: with its aliases expanded"},
		"long aliases":   {files{"compose.yaml": "x-a: &a " + strings.Repeat("a", 1<<19) + "\nx-b: [" + strings.Repeat("*a,", 1000) + "]"}, tooMuch},
		"many aliases":   {files{"compose.yaml": "x-a: &a a\nx-b: [" + strings.Repeat("*a,", yamlfile.MaxAliases+1) + "]"}, "compose.yaml: line 2: the file has more than 5000 aliases"},
		"nesting":        {files{"compose.yaml": "x-a: " + strings.Repeat("[", 100) + strings.Repeat("]", 100)}, "compose.yaml: line 1: nested more than"},
		"own anchor":     {files{"compose.yaml": "x-a: &a [*a]"}, "compose.yaml: line 1: nested more than"},
		"keys":           {files{"compose.yaml": lines(yamlfile.MaxMappingKeys+1, "x-%d: %d")}, "compose.yaml: line 1: a mapping has more than"},
		"variable bomb":  {files{"compose.yaml": web, ".env": "A0=aaaa\n" + lines(40, "A%d=$A%[2]d$A%[2]d")}, ".env: " + tooMuch},
		"long line":      {files{"compose.yaml": "x-a: " + strings.Repeat("${A:-a}", 100_000)}, tooMuch},
		"included size":  {files{"compose.yaml": "include: [sub/a.yml]", "sub/a.yml": "include: [$B]", "sub/.env": "B=b.yml", "sub/b.yml": strings.Repeat("#", yamlfile.MaxSize+1)}, "sub/b.yml: larger than the limit"},
		"included .env":  {files{"compose.yaml": "include: [sub/a.yml]", "sub/a.yml": web, "sub/.env": "A0=aaaa\n" + lines(40, "A%d=$A%[2]d$A%[2]d")}, "sub/.env: " + tooMuch},
		"includes":       {files{"compose.yaml": "include: [" + strings.Repeat("a.yml,", 40) + "]", "a.yml": "include: [" + strings.Repeat("b.yml,", 40) + "]", "b.yml": web}, "include: there are more than 1000"},
		"extended bomb":  {files{"compose.yaml": web + "    extends: {file: b.yml, service: web}", "b.yml": bomb}, "b.yml: line 1: with its aliases expanded"},
		"extends chain":  {files{"compose.yaml": "services:\n  s0: {image: a}\n" + lines(70, "  s%d: {extends: s%d}")}, "s65: extends: the chain"},
		"extends copies": {files{"compose.yaml": web + "    dns: [" + strings.Repeat("a,", 1000) + "]\n" + lines(400, "  s%d: {extends: web, user: u%d}")}, "with include and extends followed"},
		"paths":          {files{"compose.yaml": web + "    volumes:\n" + lines(1001, "    - ./%d:/%d")}, "volumes: there are 1001 relative paths"},
		"ports":          {files{"compose.yaml": web + "    ports: [1-20001]"}, "ports: the files publish more than"},
		"services":       {files{"compose.yaml": "services:\n" + lines(501, "  s%d: {image: i%d}")}, "services: there are 501"},
	} {
		t.Run(name, func(t *testing.T) { refused(t, test.files, test.want) })
	}
}
