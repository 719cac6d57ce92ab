package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/docker/docker/api/types/container"

	"github.com/tugctl/tug/test/hosts"
	"github.com/tugctl/tug/test/internal/cluster"
)

const guessing = `
services:
  web:
    image: app:1
    ports: ["8080:80"]
    volumes: ["./pgdata:/pgdata", "./site:/site", "./app.conf:/app.conf:ro", "uploads:/uploads"]
    x-tug: {placement: {nodes: [host2]}}
volumes:
  uploads: {}
`

func TestNoGuessDestroysData(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 2)
	dir := filepath.Dir(c.Write("app", ".gitignore", "pgdata/*\n!pgdata/.gitkeep\nsite/db\n"))
	git := func(args ...string) {
		t.Helper()
		if out, err := exec.Command("git", append([]string{"-C", dir}, args...)...).CombinedOutput(); err != nil {
			t.Fatalf("git %v: %v\n%s", args, err, out)
		}
	}
	for _, name := range []string{"pgdata/.gitkeep", "pgdata/rows", "site/main.cf", "site/old.html", "site/db/seed"} {
		c.Write("app", name, "from the laptop")
	}
	git("init", "-q")
	git("add", ".")
	c.Deploy("app", guessing)
	for _, path := range []string{"/pgdata/live", "/site/db/live", "/uploads/live"} {
		c.Put(fileOnWeb(path), "written")
	}
	if _, err := c.Request(c.Nodes[0], "GET", fileOnWeb("/pgdata/rows"), ""); err == nil {
		t.Error("the laptop's database was shipped")
	}

	// A clean clone, which drops a tracked file, and has the path that was missing.
	must(t, os.RemoveAll(filepath.Join(dir, "site/db")))
	must(t, os.Remove(filepath.Join(dir, "pgdata/rows")))
	git("rm", "-qf", "site/old.html")
	c.Write("app", "app.conf", "now here")
	for _, flags := range [][]string{{"--dry-run"}, nil} {
		c.Answers(fileOnWeb("/site/old.html"), "from the laptop")
		c.Says(c.Deploy("app", guessing, flags...).Stderr, `host2: deletes "./site/old.html"`, `keeps "./site/db/seed"`)
	}
	for path, text := range map[string]string{
		"/pgdata/live": "written", "/site/db/live": "written", "/site/db/seed": "from the laptop", "/app.conf": "now here",
	} {
		c.Answers(fileOnWeb(path), text)
	}
	if _, err := c.Request(c.Nodes[0], "GET", fileOnWeb("/site/old.html"), ""); err == nil {
		t.Error("a file that git tracked was not deleted")
	}

	runs := c.Runs("app")
	c.Put(fileOnWeb("/site/main.cf"), "rewritten on the node")
	c.Write("app", "site/main.cf", "second version")
	c.Fails(c.TryDeploy("app", guessing, "--dry-run"), "host2", "main.cf", "--overwrite")
	c.Fails(c.TryDeploy("app", edit(guessing, "uploads: {}", "uploads: {external: true}"), "--dry-run"), "host2", "external volume")
	c.Says(c.Deploy("app", guessing, "--dry-run", "--overwrite").Stderr, `replaces "./site/main.cf"`)
	if holds(t, c.Nodes[1].AgentDir, "second version") {
		t.Error("a dry run sent a file")
	}
	c.Restarted("app", runs)
	c.Deploy("app", guessing, "--overwrite")
	c.Answers(fileOnWeb("/site/main.cf"), "second version")
	if !holds(t, c.Nodes[1].AgentDir, "rewritten on the node") {
		t.Error("the node's version was not kept")
	}

	c.Put(fileOnWeb("/site/main.cf"), "rewritten again")
	c.Fails(c.Try("rollback", "-p", "app", "--dry-run"), "main.cf")
	c.Says(c.Run("rollback", "-p", "app", "--overwrite").Stderr, `replaces "./site/main.cf"`)
	c.Answers(fileOnWeb("/site/main.cf"), "from the laptop")

	wider := strings.Replace(guessing, "[host2]}", "[host1, host2]}", 1)
	c.Fails(c.TryDeploy("app", wider), `"uploads"`, "empty on host1", "per_node")
	c.Deploy("app", edit(wider, "x-tug: {", "x-tug: {per_node: true, "), "--dry-run")

	readOnly := edit(guessing, "./site:/site", "./site:/site:ro")
	c.Fails(c.TryDeploy("app", readOnly), "without its data at /site", "--leave-data web")
	key := c.Write("app", "site/site.key", "only on the laptop")
	c.Deploy("app", readOnly, "--leave-data", "web")
	must(t, os.Remove(key))
	c.Says(c.Deploy("app", readOnly, "--dry-run").Stderr, `read-only folder "site": "site.key"`)
	for service, refusal := range foreseeable(t, c.Nodes[1]) {
		c.Fails(c.TryDeploy("other", "services: {job: {"+service+"}}", "--dry-run"), refusal)
	}

	const rows = "{services: {db: {image: 'rows:1', volumes: ['rows:/rows'], x-tug: {placement: {nodes: [host2]}}}}, volumes: {rows: {}}}"
	c.Deploy("other", rows)
	runs, mistyped := c.Runs("other"), edit(rows, ":/rows", ":/row")
	for _, flags := range [][]string{{"--dry-run"}, nil} {
		c.Fails(c.TryDeploy("other", mistyped, flags...), "without its data at /rows", "--leave-data db")
	}
	c.Restarted("other", runs)
	c.Deploy("other", mistyped, "--leave-data", "db")
}

func TestFilesUnderUsernsRemap(t *testing.T) {
	t.Parallel()
	c := cluster.On(t, hosts.StartWith(t, hosts.Remapped))
	c.StartController()
	c.Join(c.Nodes...)
	must(t, os.Chmod(c.Write("app", "token", "private"), 0o600))
	for _, user := range []string{"0", "1234"} {
		c.Deploy("app", `
services:
  web: {image: "app:1", user: "`+user+`", ports: ["8080:80"], volumes: ["./data:/data"], secrets: [token]}
secrets:
  token: {file: ./token}
`)
		c.Put("http://10.77.0.1:8080/file?path=/data/"+user, "written")
		c.Answers("http://10.77.0.1:8080/file?path=/run/secrets/token", "private")
	}
}

// foreseeable returns the keys of services that cannot run on a node, each with a part of its refusal.
func foreseeable(t *testing.T, n *cluster.Node) map[string]string {
	t.Helper()
	_, err := n.Docker.ContainerCreate(t.Context(), &container.Config{Image: cluster.Image}, nil, nil, nil, "taken")
	must(t, err)
	_, err = n.Docker.ContainerCommit(t.Context(), "taken", container.CommitOptions{Reference: "rows:1", Changes: []string{"VOLUME /rows"}})
	must(t, err)
	placed := "x-tug: {placement: {nodes: [" + n.Name + "]}}, "
	return map[string]string{
		placed + "image: 'absent:1', pull_policy: never":                                                                  "pull_policy is never",
		placed + "image: 'app:1', container_name: taken":                                                                  "the name taken is taken",
		placed + "image: 'rows:1', deploy: {update_config: {order: start-first}}":                                         "VOLUME at /rows",
		placed + "image: 'app:1', volumes: [{type: bind, source: /no/such, target: /x, bind: {create_host_path: false}}]": "/no/such does not exist",
	}
}
