package image

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/compose-spec/compose-go/v2/types"
	"github.com/docker/docker/api/types/versions"
)

func TestWhatADockerfileReads(t *testing.T) {
	for dockerfile, want := range map[string]string{
		"ARG V=1\nARG GIVEN=no\nFROM a:$V-${GIVEN}\nARG V=2\nFROM b:$V":             "[] [{a:1-yes linux/arm64} {b:1 linux/arm64}]",
		"FROM --platform=$BUILDPLATFORM a AS One\nFROM one\nCOPY --from=0 x y":      "[] [{a linux/amd64}]",
		"\ufeff# syntax=docker/dockerfile:1\r\nFROM scratch\r\nCOPY ./a /b/ c/\r\n": "[a b] [{docker/dockerfile:1 linux/amd64}]",
		"FROM scratch\nCOPY --from=a x y\nRUN --mount=type=cache,from=b,dst=/c x":   "[] [{a linux/arm64} {b linux/arm64}]",
		"FROM scratch\nRUN --mount=src=a,dst=/a --mount=type=secret,id=s x":         "[a] []",
		"FROM scratch\nRUN --mount=dst=/a x\nCOPY $DIR /\nCOPY [\"a b\", \"/\"]":    "[. . a b] []",
		"FROM scratch\nCOPY <<END /a\nb\nEND\nADD --checksum=sha256:1 http://a /":   "[] []",
		"FROM scratch\nADD http://a/b /":                                            "line 2 of its Dockerfile: ADD may fetch a URL",
		"FROM scratch\nADD $URL /":                                                  "ADD may fetch a URL",
		"FROM scratch\nRUN --mount=from=$A,dst=/a x":                                "a variable names its source",
		"# syntax=other/frontend\nFROM scratch":                                     "its syntax is not docker/dockerfile",
	} {
		found, err := readsOf([]byte(dockerfile), map[string]string{"GIVEN": "yes"}, "linux/arm64", "linux/amd64")
		got := fmt.Sprint(found.paths, found.images)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%q: got %s, want %s", dockerfile, got, want)
		}
	}
}

func (m machine) inputs(t *testing.T) {
	const dockerfile = "FROM moving\nCOPY --from=copied /app /copy\nCOPY src /src\n"
	d := open(t, m.variable, "PATH="+os.Getenv("PATH"))
	tag := func(name, dockerfile string) {
		mustBuild(t, d, shop(t, "Dockerfile", dockerfile), types.BuildConfig{Tags: []string{name}})
	}
	tag("moving", "FROM base\nENV A=1")
	tag("copied", "FROM base\nENV A=1")
	project := shop(t, "Dockerfile", dockerfile, ".dockerignore", "src/ignored", "src/a", "1", "extra/a", "1")
	project.Secrets = types.Secrets{"token": {Environment: "TOKEN"}}
	project.Environment = types.Mapping{"TOKEN": "1"}
	config := types.BuildConfig{Secrets: []types.ServiceSecretConfig{{Source: "token"}}}
	hasContexts := !versions.LessThan(d.version, "1.42")
	if hasContexts {
		config.AdditionalContexts = types.Mapping{"extra": "extra"}
	}
	at := func(name string) string { return filepath.Join(project.WorkingDir, name) }
	git := func(args ...string) {
		command := exec.Command("git", append([]string{"-c", "user.name=a", "-c", "user.email=a@example.com"}, args...)...)
		command.Dir = project.WorkingDir
		must(t, command.Run())
	}
	last := ""
	for _, step := range []struct {
		name    string
		changes bool
		do      func()
	}{
		{"the first", true, func() {}},
		{"times and owners", false, func() {
			must(t, os.Chtimes(at("src/a"), time.Time{}, time.Unix(1, 0)))
			must(t, os.Chown(at("src/a"), 7, 7))
		}},
		{"files that are not sent", false, func() { write(t, project.WorkingDir, "src/ignored", "1", "README", "1"); git("init") }},
		{"content", true, func() { write(t, project.WorkingDir, "src/a", "2") }},
		{"a mode", true, func() { must(t, os.Chmod(at("src/a"), 0o500)) }},
		{"a name", true, func() { must(t, os.Rename(at("src/a"), at("src/b"))) }},
		{"a link", true, func() { must(t, os.Symlink("b", at("src/link"))) }},
		{"an additional context", hasContexts, func() { write(t, project.WorkingDir, "extra/a", "2") }},
		{"an argument", true, func() { config.Args = types.MappingWithEquals{"A": new("1")} }},
		{"a target", true, func() { config.Target = "other" }},
		{"a label", true, func() { config.Labels = types.Labels{"a": "1"} }},
		{"a secret", true, func() { project.Environment["TOKEN"] = "2" }},
		{"the base", true, func() { tag("moving", "FROM base\nENV A=2") }},
		{"a copied image", true, func() { tag("copied", "FROM base\nENV A=2") }},
		{"the Dockerfile", true, func() {
			write(t, project.WorkingDir, "Dockerfile", dockerfile+"COPY . /all")
			git("commit", "--allow-empty", "-m", "1")
		}},
		{"the files of .git", false, func() { git("gc") }},
		{"a commit", true, func() { git("commit", "--allow-empty", "-m", "2") }},
		{"a tag", true, func() { git("tag", "v1") }},
	} {
		step.do()
		sum, err := d.Inputs(t.Context(), project, service("web", config), native, false)
		must(t, err)
		if (sum != last) != step.changes {
			t.Errorf("%s: the digest went from %s to %s", step.name, last, sum)
		}
		last = sum
	}
	tag("moving", "FROM base\nONBUILD COPY README /")
	_, err := d.Inputs(t.Context(), project, service("web", config), native, false)
	wantError(t, err, "moving has ONBUILD")
}
