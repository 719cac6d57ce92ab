package hosts

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/go-connections/nat"
	"github.com/vishvananda/netlink"
)

const patience = 30 * time.Second

func TestHosts(t *testing.T) {
	hosts := Start(t, 3)
	a, b, c := hosts[0], hosts[1], hosts[2]
	for _, h := range hosts {
		runApp(t, h)
	}

	t.Run("reach each other's published port", func(t *testing.T) {
		for _, from := range hosts {
			for _, to := range hosts {
				if err := reach(from, to); err != nil {
					t.Error(err)
				}
			}
		}
		if err := expect(a, appURL(a)+"/get?url="+appURL(b), `"name":"host2"`); err != nil {
			t.Errorf("from a container: %v", err)
		}
	})

	t.Run("hold the same image", func(t *testing.T) {
		ids := map[string]bool{}
		for _, h := range hosts {
			image, err := h.Docker.ImageInspect(t.Context(), "example.test/second:1")
			if err != nil {
				t.Fatal(err)
			}
			ids[image.ID] = true
		}
		if len(ids) != 1 {
			t.Errorf("image IDs = %v, want one", ids)
		}
	})

	t.Run("a partition cuts one host and heals", func(t *testing.T) {
		b.Partition(t)
		if reach(a, b) == nil || reach(b, a) == nil {
			t.Error("a request crossed the partition")
		}
		if err := errors.Join(reach(a, c), reach(b, b)); err != nil {
			t.Errorf("on one side of the partition: %v", err)
		}
		b.Heal(t)
		Eventually(t, patience, "the partition to heal", func() error { return errors.Join(reach(a, b), reach(b, a)) })
	})

	t.Run("no way out", func(t *testing.T) {
		outside, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		defer outside.Close()
		if _, err := a.DialContext(t.Context(), "tcp", outside.Addr().String()); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("dial a listener outside the host: %v, want a refusal", err)
		}

		var routes []netlink.Route
		err = inNamespace(a.namespace, func() (err error) {
			routes, err = netlink.RouteList(nil, netlink.FAMILY_V4)
			return err
		})
		if err != nil || len(routes) == 0 {
			t.Fatalf("routes = %v, %v", routes, err)
		}
		for _, route := range routes {
			if route.Gw != nil || route.Dst.IP.IsUnspecified() {
				t.Errorf("route %v leads beyond the host's own links", route)
			}
		}
	})

	t.Run("a listener is on its host", func(t *testing.T) {
		listener, err := b.Listen("tcp", ":0")
		if err != nil {
			t.Fatal(err)
		}
		defer listener.Close()
		conn, err := a.DialContext(t.Context(), "tcp", fmt.Sprintf("%s:%d", b.Address, listener.Addr().(*net.TCPAddr).Port))
		if err != nil {
			t.Fatal(err)
		}
		conn.Close()
	})

	t.Run("a command is on its host", func(t *testing.T) {
		p := b.Spawn(t, "sh", "-c", `echo $$ $(uname -n) $DOCKER_HOST; exit 3`)
		if code := p.ExitCode(); code != 3 {
			t.Errorf("exit code = %d, want 3", code)
		}
		if got, want := p.Output(), fmt.Sprintln(p.Pid(), "host2", b.DockerHost); got != want {
			t.Errorf("output = %q, want %q", got, want)
		}
	})

	t.Run("the app finishes a request when stopped", func(t *testing.T) {
		p := a.Spawn(t, "env", "PORTS=81,82", Build(t, "./test/app"))
		Eventually(t, patience, "the app", func() error { return expect(a, "http://localhost:82/healthz", "ok") })
		resp, err := a.HTTPClient().Get("http://localhost:81/stream?n=5")
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		p.Stop()
		if body, err := io.ReadAll(resp.Body); err != nil || !strings.HasSuffix(string(body), "line 5\n") {
			t.Errorf("body = %q, %v; want five lines", body, err)
		}
		if code := p.ExitCode(); code != 0 {
			t.Errorf("exit code = %d, want 0", code)
		}
	})

	t.Run("containers return after a Docker restart", func(t *testing.T) {
		before := startedAt(t, c)
		c.RestartDocker(t)
		Eventually(t, patience, "the app to return", func() error { return reach(a, c) })
		if after := startedAt(t, c); after == before {
			t.Errorf("the container has run since %s, so Docker did not restart", before)
		}
	})
}

// runApp returns when a container named app answers at appURL.
func runApp(t *testing.T, h *Host) {
	t.Helper()
	h.LoadApp(t, "app", "example.test/second:1")
	_, err := h.Docker.ContainerCreate(t.Context(),
		&container.Config{Image: "app", Env: []string{"NAME=" + h.Name}, ExposedPorts: nat.PortSet{"80/tcp": {}}},
		&container.HostConfig{
			PortBindings:  nat.PortMap{"80/tcp": {{HostIP: h.Address.String(), HostPort: "8080"}}},
			RestartPolicy: container.RestartPolicy{Name: container.RestartPolicyAlways},
		}, nil, nil, "app")
	if err != nil {
		t.Fatal(err)
	}
	if err := h.Docker.ContainerStart(t.Context(), "app", container.StartOptions{}); err != nil {
		t.Fatal(err)
	}
	Eventually(t, patience, "the app on "+h.Name, func() error { return reach(h, h) })
}

func startedAt(t *testing.T, h *Host) string {
	t.Helper()
	app, err := h.Docker.ContainerInspect(t.Context(), "app")
	if err != nil {
		t.Fatal(err)
	}
	return app.State.StartedAt
}

func appURL(h *Host) string { return fmt.Sprintf("http://%s:8080", h.Address) }

func reach(from, to *Host) error {
	return expect(from, appURL(to), fmt.Sprintf(`"name":%q`, to.Name))
}

func expect(from *Host, url, want string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	resp, err := from.HTTPClient().Do(req)
	if err != nil {
		return fmt.Errorf("%s: %w", from.Name, err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err == nil && !strings.Contains(string(body), want) {
		return fmt.Errorf("%s: %s answered %q, want %s", from.Name, url, body, want)
	}
	return err
}
