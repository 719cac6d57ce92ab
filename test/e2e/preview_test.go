package e2e

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tugctl/tug/test/internal/cluster"
)

const previewed = `
services:
  web:
    image: app:1
    environment: {SESSION_KEY: "${SESSION_KEY}"}
    volumes: ["uploads:/uploads"]
    x-tug:
      ingress: {host: "${SITE_HOST:-shop.example.com}", port: 80, tls: "off"}
  worker:
    image: app:1
    environment: {VERSION: "1", KEY: "${SESSION_KEY}"}
volumes:
  uploads: {}
`

// The commands of CI are the guide's own lines.
func TestAPullRequestFromTheGuide(t *testing.T) {
	t.Parallel()
	c := cluster.StartWithIngress(t, 1, 1)
	const project, host = "shop-pr-42", "pr-42.preview.example.com"
	node, file := c.Nodes[0], c.Write(project, "compose.yaml", previewed)
	guide, err := os.ReadFile("../../docs/guide/previews.md")
	must(t, err)
	tugctl := c.Command(t.Context()).Args
	environment := []string{
		"-C", filepath.Dir(file), "PATH=" + filepath.Dir(tugctl[len(tugctl)-1]) + ":" + os.Getenv("PATH"),
		"HOME=" + t.TempDir(), "PROJECT=" + project, "SITE_HOST=" + host, "KEY=a key",
	}
	shell := func(credential, script string) string {
		t.Helper()
		var stderr strings.Builder
		cmd := node.Command(t.Context(), "env", append(environment, credential, "sh", "-ec", script)...)
		cmd.Stderr = &stderr
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("%s: %v\n%s", script, err, &stderr)
		}
		return strings.TrimSpace(string(out))
	}
	lineWith := func(text string) string {
		t.Helper()
		for line := range strings.Lines(string(guide)) {
			if strings.Contains(line, text) {
				return line
			}
		}
		t.Fatalf("the guide has no line with %q", text)
		return ""
	}
	ci := "TUG_CREDENTIAL=" + shell("TUG_CONFIG="+c.Admin(), lineWith("tugctl credential create"))
	deploy := lineWith("tugctl secret set") + lineWith(`tugctl deploy -p "$PROJECT"`)
	shell(ci, deploy)
	c.Says(c.Run("status", "-p", project).Stdout, "Preview: removes itself")

	runs := c.Runs(project)
	c.Write(project, "compose.yaml", strings.NewReplacer(`"1"`, `"2"`, "environment: {SESSION", "environment: {NEW: x, SESSION").Replace(previewed))
	c.Says(shell(ci, `tugctl deploy -p "$PROJECT" --ttl 3d worker 2>&1`), "left out, though the file differs: web")
	c.Restarted(project, runs, "worker")

	browser := c.Browser(node, nil)
	shell(ci, `tugctl stop -p "$PROJECT"`)
	must(t, browser.Expect(http.MethodGet, "http://"+host+"/", "", http.StatusServiceUnavailable, ""))
	if left := c.Containers(node, project); len(left) > 0 {
		t.Errorf("%d containers are left after a stop", len(left))
	}
	c.Says(c.Run("status", "-p", project).Stdout, "stopped")
	c.Says(shell(ci, `tugctl run -p "$PROJECT" web -- exit 0 "it ran" 2>&1`), "it ran")
	shell(ci, `tugctl start -p "$PROJECT"`)
	must(t, browser.Expect(http.MethodGet, "http://"+host+"/", "", http.StatusOK, ""))

	gone := func() error {
		if _, err := node.Docker.VolumeInspect(t.Context(), "tug_"+project+"_uploads"); err == nil {
			return errors.New("its volume is there")
		}
		if c.Try("status", "-p", project).ExitCode == 0 || strings.Contains(c.Run("secret", "ls", "-p", project).Stdout, "SESSION_KEY") {
			return errors.New("its record or its secret is there")
		}
		return nil
	}
	_, err = node.Docker.VolumeInspect(t.Context(), "tug_"+project+"_uploads")
	must(t, err)
	shell(ci, lineWith("tugctl rm")+lineWith("tugctl rm"))
	must(t, gone())

	shell(ci, deploy+`tugctl deploy -p "$PROJECT" --ttl 1s`)
	c.Eventually("the preview removes itself", gone)
}
