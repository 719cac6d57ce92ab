package files

import (
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/tugctl/tug/internal/tree"
)

func TestFilesBelongToTheirUser(t *testing.T) {
	if !agentIsRoot() {
		t.Skip("only root can give files away")
	}
	r := newRig(t)
	app, reader := Owner{UID: 1000, GID: 1001}, Owner{UID: 101, GID: 101}
	r.user = app
	r.expectAccess(r.start("web", r.copyOf("tls", layout{"key": "private"}))+"/key", 0o600, app)
	secret := r.copyOf("secret:password", layout{".": "hunter2"})
	secret.Owner = "70:71"
	r.expectAccess(r.start("web", secret), 0o644, Owner{UID: 70, GID: 71})
	secret.Owner = "postgres"
	r.refused(r.apply("db", secret), "UID:GID")

	// The writer gets shared paths, though a reader starts first and root comes later.
	uploads, site := data("uploads"), r.ship("site", layout{"page": "one"})
	for i, user := range []Owner{reader, app, {}} {
		r.user, uploads.ReadOnly, site.ReadOnly = user, user == reader, user == reader
		r.start(string(rune('a'+i)), uploads, site)
	}
	r.expectAccess(r.Source(project, "", uploads), 0o755, app)
	page := r.Source(project, "", site) + "/page"
	r.expectAccess(page, 0o644, app)

	// What an entrypoint has set outlasts new content.
	r.must(os.Chown(page, 33, 33))
	r.must(os.Chmod(page, 0o660))
	r.user = app
	dir := r.start("d", r.ship("site", layout{"page": "two", "key": "private"}))
	r.expectAccess(page, 0o660, Owner{UID: 33, GID: 33})
	r.expectAccess(dir+"/key", 0o600, app)
}

func TestAReleaseCanChangeOnlyAMode(t *testing.T) {
	r := newRig(t)
	m := r.ship("run.sh", layout{".": "echo"})
	r.start("web-1", m)
	m.Tree = tree.FromBytes([]byte("echo"), 0o750, r.offered)
	r.expectAccess(r.start("web-2", m), 0o750, Owner{UID: os.Geteuid(), GID: os.Getegid()})
}

func TestAnAgentThatIsNotRootLeavesFilesUsable(t *testing.T) {
	if agentIsRoot() {
		again := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^"+t.Name()+"$")
		again.Dir, again.Env = "/", []string{}
		again.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		if output, err := again.CombinedOutput(); err != nil {
			t.Fatalf("as nobody: %v\n%s", err, output)
		}
		return
	}
	r, agent := newRig(t), Owner{UID: os.Geteuid(), GID: os.Getegid()}
	private := layout{"key": "private"}
	r.expectAccess(r.start("root", r.copyOf("tls", private))+"/key", 0o600, agent)
	r.user = Owner{UID: agent.UID + 1}
	r.expectAccess(r.start("web", r.copyOf("tls", private))+"/key", 0o644, agent)
	r.expectAccess(r.start("web", data("db")), 0o777, agent)
	r.expectAccess(r.start("web", r.ship("conf", private))+"/key", 0o666, agent)
	r.expect(r.start("web-2", r.ship("conf", layout{"key": "new"})), layout{"key": "new"})
	r.expectAccess(r.projectDir(project), 0o700, agent)
	r.must(r.Forget(project, nil))
	r.must(r.DeletePaths(project, ""))
}

func TestOwnersCountFromARemappedRoot(t *testing.T) {
	if !agentIsRoot() {
		t.Skip("only root can give files away")
	}
	r := newRig(t)
	r.root = Owner{UID: 100000, GID: 200000}
	r.expectAccess(r.start("init", data("db")), 0o755, r.root)
	r.user = Owner{UID: 70, GID: 71}
	r.expectAccess(r.start("db", data("db")), 0o755, Owner{UID: 100070, GID: 200071})
	secret := r.copyOf("secret:password", layout{".": "hunter2"})
	secret.Owner = "5:6"
	r.expectAccess(r.start("db", secret), 0o644, Owner{UID: 100005, GID: 200006})
	r.user = Owner{}
	r.expectAccess(r.start("backup", data("db")), 0o755, Owner{UID: 100070, GID: 200071})
}
