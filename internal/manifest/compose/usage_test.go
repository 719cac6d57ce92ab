package compose

import (
	"strings"
	"testing"
)

func TestANoticeSaysWhichValueWins(t *testing.T) {
	const set = "; change it with `tugctl secret set`"
	for name, c := range map[string]struct {
		keys    string
		files   files
		environ []string
		want    []string
	}{
		"stored over .env": {
			keys: "command: a $PW $TOKEN", files: files{".env": "PW=hunter2\nTOKEN=hunter2"},
			want: []string{"PW, TOKEN: the stored secret wins over .env" + set},
		},
		"stored over the shell": {
			keys: "secrets: [a]\nsecrets: {a: {environment: PW}}", environ: []string{"PW=hunter2"},
			want: []string{"PW: the stored secret wins over the shell" + set},
		},
		"stored over an env_file": {
			keys: "env_file: a.env", files: files{"a.env": "PW=hunter2\nTOKEN="},
			want: []string{"PW: the stored secret wins over a.env" + set},
		},
		"stored, by a bare key, over an env_file": {
			keys: "env_file: a.env\n    environment: [PW, TOKEN=own]", files: files{"a.env": "PW=hunter2\nTOKEN=hunter2"},
			want: []string{"PW: the stored secret wins over a.env" + set, "TOKEN: the service's environment wins over a.env"},
		},
		"stored over an included .env": {
			keys: "\ninclude: [sub/a.yaml]", files: files{"sub/a.yaml": "services: {a: {image: a, command: $PW}}", "sub/.env": "PW=hunter2"},
			want: []string{"PW: the stored secret wins over sub/.env" + set},
		},
		"the shell over .env": {
			keys: "command: a $A $SAME", files: files{".env": "A=hunter2\nSAME=a\nUNUSED=a\nPW=a"}, environ: []string{"A=", "SAME=a", "UNUSED=b"},
			want: []string{"A: the shell wins over .env"},
		},
		"environment over an env_file": {
			keys: "env_file: a.env\n    environment: {A: a, SAME: a}", files: files{"a.env": "A=hunter2\nSAME=a"},
			want: []string{"A: the service's environment wins over a.env"},
		},
		"a later env_file": {
			keys: "env_file: [a.env, b.env]", files: files{"a.env": "A=hunter2", "b.env": "A=b"},
			want: []string{"A: b.env wins over a.env"},
		},
		"twice in a file": {
			keys: "env_file: a.env", files: files{"a.env": "A=hunter2\r\nB='\r\nB=b\r\n' # B=\r\nexport A = b"},
			want: []string{"a.env: A is given more than once, and the last wins"},
		},
		"twice in a list": {
			keys: "environment: [A=hunter2, A=b]",
			want: []string{"web: environment: A is given more than once, and the last wins"},
		},
		"a number that YAML respells": {
			keys: "environment: {<<: {PIN: 0123}, PORT: 80, RATE: 1.5, QUOTED: '0123', SWITCH: true}",
			want: []string{"web: environment: PIN is read as a number or a date, which changes how it is written; put the value in quotes"},
		},
		"a quote inside quotes": {
			keys: "command: a $A", files: files{".env": "A='a'hunter2"},
			want: []string{".env: A ends at its closing quote, and the rest of the line is no part of it"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			all := files{"compose.yaml": web + "    " + c.keys}
			for path, text := range c.files {
				all[path] = text
			}
			equal(t, mustLoad(t, Options{Dir: folder(t, all), Environ: c.environ, Secrets: stored}).Notices, c.want)
		})
	}
}

func TestAnImportSaysWhichValueWins(t *testing.T) {
	vars, notices, err := ReadDotEnv(strings.NewReader("A=a\nA=b\nURL=x${A}"), []string{"A=shell"})
	equal(t, err, nil)
	equal(t, vars, map[string]string{"A": "b", "URL": "xshell"})
	equal(t, notices, []string{"A is given more than once, and the last wins", "${A} takes the shell's value, which wins over the file's"})
}
