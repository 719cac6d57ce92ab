package e2e

import (
	"archive/tar"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/tugctl/tug/test/hosts"
	"github.com/tugctl/tug/test/internal/cluster"
	"github.com/tugctl/tug/test/internal/images"
)

const backOffice = `
services:
  db:
    image: postgres:debian
    command: [postgres, -c, listen_addresses=127.0.0.1]
    environment: {POSTGRES_PASSWORD: secret, POSTGRES_HOST_AUTH_METHOD: trust}
    networks: [back]
    x-tug: {placement: {nodes: [host2]}}
  web:
    image: app:1
    user: "1234"
    environment: {NAME: %s}
    volumes: ["files:/files", "./note:/note:ro"]
    x-tug: {placement: {nodes: [host2]}}
  probe:
    image: app:1
    network_mode: host
    environment: {NAME: on-the-node, PORTS: "8099"}
    x-tug: {placement: {nodes: [host2]}}
networks: {back: {internal: true}}
volumes: {files: }
`

func TestPortForwardAndCopyReachAnotherNode(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 2)
	near, far := c.Nodes[0], c.Nodes[1]
	images.Postgres(t).Load(t, "postgres:debian", far.Host)
	psql := images.Installed(t, "postgresql", "/usr/lib/postgresql/*/bin/psql")
	c.Write("shop", "note", "shipped")
	c.Deploy("shop", fmt.Sprintf(backOffice, "first"))
	forward := func(service, port string) (*hosts.Process, string) {
		p := c.Background("port-forward", "-p", "shop", service, ":"+port)
		c.AwaitText(p.Output, " of "+service)
		return p, regexp.MustCompile(`127.0.0.1:(\d+)`).FindStringSubmatch(p.Output())[1]
	}
	get := func(port, path string) (string, error) {
		return c.Request(near, "GET", "http://127.0.0.1:"+port+path, "")
	}
	answers := func(port, path, text string) {
		t.Helper()
		body, err := get(port, path)
		must(t, err)
		c.Says(body, text)
	}

	_, db := forward("db", "5432")
	c.Eventually("PostgreSQL's answer", func() error {
		output, err := near.Command(t.Context(), psql, "-h", "localhost", "-p", db, "-U", "postgres", "-tAc", "select 6*7").CombinedOutput()
		if string(output) != "42\n" {
			return fmt.Errorf("%s: %w", output, err)
		}
		return nil
	})
	_, web := forward("web", "80")
	answers(web, "/", "first")
	_, probe := forward("probe", "8099")
	answers(probe, "/", "on-the-node")
	other, err := far.Listen("tcp", "127.0.0.1:8098")
	must(t, err)
	defer other.Close()
	for service, saying := range map[string]string{"web": "nothing in the container listens on TCP port 8098", "probe": "is not its own"} {
		p, port := forward(service, "8098")
		if body, err := get(port, "/"); err == nil {
			t.Errorf("%s answers %q", service, body)
		}
		c.AwaitText(p.Output, saying)
	}

	cp := func(source, target string) cluster.Result { return c.Try("cp", "-p", "shop", source, target) }
	private, back := c.Write("local", "private", strings.Repeat("mine", 1<<20)), t.TempDir()
	must(t, os.Chmod(private, 0o600))
	if r := cp(filepath.Dir(private), "web:/files"); r.Err() != nil || r.Stderr != "" {
		t.Fatal(r)
	}
	answers(web, "/file?path=/files/local/private", "mine")
	must(t, cp("web:/files/.", back).Err())
	if content, err := os.ReadFile(back + "/local/private"); len(content) != 4<<20 {
		t.Errorf("%d bytes came back: %v", len(content), err)
	}
	stream := cp("web:/note", "-")
	c.Says(c.TryWith(stream.Stdout, "cp", "-p", "shop", "-", "db:/").Stderr, "/note is not in a volume")
	c.Says(c.Run("exec", "-p", "shop", "db", "cat", "/note").Stdout, "shipped")
	c.Fails(cp(private, "web:/note"), "/note is shipped with the release")
	c.Fails(cp("web:/missing", back), "/missing: no such file")

	// A copy that has stalled holds up no release, and leaves nothing.
	volume, err := far.Docker.VolumeInspect(t.Context(), "tug_shop_files")
	must(t, err)
	staged := func(want int) {
		c.Eventually(fmt.Sprint(want, " staged files"), func() error {
			if found, _ := filepath.Glob(volume.Mountpoint + "/*/half"); len(found) != want {
				return fmt.Errorf("there are %v", found)
			}
			return nil
		})
	}
	stalled := c.Command(t.Context(), "cp", "-p", "shop", "-", "web:/files")
	var said strings.Builder
	stalled.Stderr = &said
	input, err := stalled.StdinPipe()
	must(t, err)
	must(t, stalled.Start())
	half := tar.NewWriter(input)
	must(t, half.WriteHeader(&tar.Header{Name: "half", Size: 4 << 20}))
	_, err = io.WriteString(half, strings.Repeat("h", 2<<20))
	must(t, err)
	staged(1)
	c.Deploy("shop", fmt.Sprintf(backOffice, "second"), "-m", "Rename it")
	if err := stalled.Wait(); err == nil || !strings.Contains(said.String(), "the container stopped during the copy") {
		t.Errorf("the copy ended with %v: %s", err, &said)
	}
	staged(0)
	if info, err := os.Stat(volume.Mountpoint); err != nil || info.Sys().(*syscall.Stat_t).Uid != 0 {
		t.Errorf("the volume's owner has changed: %v", err)
	}
	answers(web, "/", "second")
	c.Says(c.Run("history", "-p", "shop").Stdout, `"Rename it"`)

	events := c.Run("events", "-p", "shop").Stdout
	c.Says(events, "began a copy into web-1", "began a copy from web-1")
	if strings.Count(events, "forwarded port 80 of web-1") != 1 || strings.Contains(events, "/files") {
		t.Errorf("the events are\n%s", events)
	}
}
