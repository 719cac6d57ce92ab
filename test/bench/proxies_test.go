package bench

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tugctl/tug/test/hosts"
	"github.com/tugctl/tug/test/internal/cluster"
)

// idleUpstreams is how many connections each proxy may keep to a replica, as Tug's ingress does.
const idleUpstreams = 256

// A proxy is a running reverse proxy on a test host.
type proxy struct {
	name string
	port int
}

// installed finds a program of a Debian package of the same name.
func installed(t testing.TB, program string) string {
	t.Helper()
	for _, name := range []string{program, "/usr/sbin/" + program} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	t.Fatalf("this benchmark needs %s: apt-get install %[1]s", program)
	return ""
}

// startCaddy runs plain Caddy until the test ends, with one route for each list of hosts.
func startCaddy(t testing.TB, on *cluster.Node, name string, port int, routes [][]string, replicas []string) proxy {
	t.Helper()
	var upstreams, routeConfigs []string
	for _, address := range replicas {
		upstreams = append(upstreams, fmt.Sprintf(`{"dial": %q}`, address))
	}
	for _, names := range routes {
		list, err := json.Marshal(names)
		must(t, err)
		routeConfigs = append(routeConfigs, fmt.Sprintf(`{"match": [{"host": %s}], "terminal": true, "handle": [{
			"handler": "reverse_proxy", "upstreams": [%s],
			"load_balancing": {"selection_policy": {"policy": "round_robin"}},
			"transport": {"protocol": "http", "compression": false, "keep_alive": {"max_idle_conns_per_host": %d}}
		}]}`, list, strings.Join(upstreams, ","), idleUpstreams))
	}
	dir := t.TempDir()
	config := filepath.Join(dir, "caddy.json")
	must(t, os.WriteFile(config, fmt.Appendf(nil, `{
		"admin": {"disabled": true, "config": {"persist": false}},
		"logging": {"logs": {"default": {"level": "ERROR"}}},
		"apps": {"http": {"servers": {"plain": {"listen": [":%d"], "automatic_https": {"disable": true}, "routes": [%s]}}}}
	}`, port, strings.Join(routeConfigs, ",")), 0o600))
	on.Spawn(t, "env", "XDG_DATA_HOME="+dir, "XDG_CONFIG_HOME="+dir, hosts.Build(t, "./test/bench/caddy"), config)
	return proxy{name, port}
}

// startNginx runs nginx until the test ends, with a worker for each core and a server for each host.
func startNginx(t testing.TB, on *cluster.Node, port int, names, replicas []string) proxy {
	t.Helper()
	dir := t.TempDir()
	var http strings.Builder
	for _, use := range []string{"client_body", "proxy", "fastcgi", "uwsgi", "scgi"} {
		fmt.Fprintf(&http, "%s_temp_path %s;\n", use, dir)
	}
	fmt.Fprintf(&http, "upstream app { server %s; keepalive %d; keepalive_requests 1000000; }\n", strings.Join(replicas, "; server "), idleUpstreams)
	fmt.Fprintf(&http, "server { listen %d default_server reuseport; return 404; }\n", port)
	for _, name := range names {
		fmt.Fprintf(&http, "server { listen %d; server_name %s; location / { proxy_pass http://app; } }\n", port, name)
	}
	config := filepath.Join(dir, "nginx.conf")
	must(t, os.WriteFile(config, fmt.Appendf(nil, `
		daemon off; pid nginx.pid; worker_processes auto;
		events {}
		http {
			access_log off;
			keepalive_requests 1000000;
			server_names_hash_max_size 8192;
			proxy_http_version 1.1;
			proxy_set_header Connection "";
			proxy_set_header Host $host;
			proxy_set_header X-Forwarded-For $remote_addr;
			proxy_set_header X-Forwarded-Host $host;
			proxy_set_header X-Forwarded-Proto $scheme;
			%s
		}`, &http), 0o600))
	// Killed, it would leave its workers on the port.
	t.Cleanup(on.Spawn(t, installed(t, "nginx"), "-p", dir, "-c", config, "-e", "stderr").Stop)
	return proxy{"nginx", port}
}
