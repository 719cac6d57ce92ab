package pipes

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"golang.org/x/sys/unix"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/filecopy"
	"github.com/tugctl/tug/nodeagent/internal/engine"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestLinksStayInTheContainer(t *testing.T) {
	node := t.TempDir()
	dir := filepath.Join(node, "root")
	must(t, os.MkdirAll(dir+"/data/in", 0o755))
	must(t, errors.Join(os.WriteFile(node+"/key", nil, 0o600), os.WriteFile(dir+"/data/file", nil, 0o600)))
	for name, target := range map[string]string{"abs": "/data/in", "data/up": "../../..", "loop": "loop", "out": node + "/key"} {
		must(t, os.Symlink(target, filepath.Join(dir, name)))
	}
	root, err := os.OpenRoot(dir)
	must(t, err)
	defer root.Close()
	for typed, want := range map[string]string{
		"abs/../file": "/data/file", "/data/up/abs/": "/data/in", "/../.": "/", "data/up/key": "no such file",
		"out": "no such file", "loop": "too many levels", "data/file/": "not a directory",
	} {
		if got, _, err := (containerFiles{root}).Resolve(typed); got != want && (err == nil || !strings.Contains(err.Error(), want)) {
			t.Errorf("%s gave %q and %v, want %s", typed, got, err, want)
		}
	}

	// Opening this would block.
	must(t, unix.Mkfifo(dir+"/pipe", 0o600))
	if _, err := openOrdinary(root, "pipe"); !errors.Is(err, filecopy.ErrSpecial) {
		t.Errorf("a named pipe gave %v", err)
	}
	if _, err := (containerFiles{root}).OpenFolder("/pipe"); !errors.Is(err, unix.ENOTDIR) {
		t.Errorf("a named pipe as a folder gave %v", err)
	}
	own, err := os.OpenRoot("/proc/self")
	must(t, err)
	defer own.Close()
	if _, err := openOrdinary(own, "status"); !errors.Is(err, filecopy.ErrSpecial) {
		t.Errorf("a file of the kernel's gave %v", err)
	}
}

func TestTheKernelsListenersAreRead(t *testing.T) {
	socket, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer socket.Close()
	found, err := listeners("/proc/self/net/tcp", socket.Addr().(*net.TCPAddr).AddrPort().Port())
	must(t, err)
	if !strings.Contains(fmt.Sprint(found), "]:127.0.0.1") {
		t.Errorf("found %v", found)
	}
}

func TestWhereACopyMayWrite(t *testing.T) {
	c := &engine.Entrance{Mounts: []container.MountPoint{
		{Type: mount.TypeVolume, Destination: "/data", RW: true}, {Type: mount.TypeVolume, Destination: "/data/ro"},
		{Type: mount.TypeBind, Destination: "/conf", RW: true}, {Type: mount.TypeBind, Destination: "/app", RW: true},
		{Type: mount.TypeBind, Destination: "/key"}, {Type: mount.TypeBind, Destination: "/one.db", RW: true},
	}}
	spec := &tugv1.ContainerSpec{Tmpfs: map[string]string{"/tmp": ""}, Mounts: []*tugv1.Mount{
		{Type: tugv1.MountType_MOUNT_TYPE_SHIPPED, Target: "/conf"}, {Type: tugv1.MountType_MOUNT_TYPE_SECRET, Target: "/key"},
		{Type: tugv1.MountType_MOUNT_TYPE_SHIPPED, Target: "/app", Lasting: true},
	}}
	for path, want := range map[string]string{
		"/data/a": "", "/database": "note: /database is not in a volume", "/tmp/a": "note: /tmp/a is in memory",
		"/app/a": "note: /app also holds shipped files", "/data/ro/a": "/data/ro is mounted read-only",
		"/conf/a": "/conf is shipped", "/key": "/key is a secret", "/one.db": "/one.db is a mounted file",
	} {
		var got string
		rules := &mountRules{container: c, spec: spec, notify: func(notice string) { got += "note: " + notice }}
		if err := rules.admit(path); err != nil {
			got += err.Error()
		}
		if !strings.HasPrefix(got, want) || want == "" && got != "" {
			t.Errorf("%s gave %q, want %q", path, got, want)
		}
	}
}
