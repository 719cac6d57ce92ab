package bench

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prometheus/procfs"

	"github.com/tugctl/tug/test/hosts"
	"github.com/tugctl/tug/test/internal/cluster"
)

// idleUpstreams is how many connections each proxy may keep to a replica, as Tug's ingress does.
const idleUpstreams = 256

// A proxy is a running reverse proxy on a test host.
type proxy struct {
	name string
	port int
	// pid is that of its first process.
	pid int
	// accessLog returns all of it.
	accessLog func() string
}

// processes returns the proxy's first process and its workers.
func (p proxy) processes(t testing.TB) (found []procfs.Proc) {
	t.Helper()
	all, err := procfs.AllProcs()
	must(t, err)
	for _, process := range all {
		if stat, err := process.Stat(); err == nil && (stat.PID == p.pid || stat.PPID == p.pid) {
			found = append(found, process)
		}
	}
	if len(found) == 0 {
		t.Fatalf("%s has ended", p.name)
	}
	return found
}

// A site is what every proxy serves.
type site struct {
	hosts []string
	// replicas has the app's addresses.
	replicas []string
	// certificate is nil for plain HTTP.
	certificate *cluster.Certificate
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

// deploy gives a service a route for each of the site's hosts, and notes its replicas. There are two, since a GET
// that has a spare one costs more. It returns the ingress.
func (s *site) deploy(t testing.TB, c *cluster.Cluster) proxy {
	t.Helper()
	server, port, tls := c.Nodes[0], 80, `tls: "off"`
	compose := "services:\n  web:\n    image: app:1\n    x-tug:\n      replicas: 2\n      ingress:\n"
	if s.certificate != nil {
		port, tls = 443, "tls: custom, cert: cert, key: key"
		compose = "secrets: {cert: {file: cert.pem}, key: {file: key.pem}}\n" + compose
	}
	for _, name := range s.hosts {
		compose += fmt.Sprintf("        - {host: %s, port: 80, %s}\n", name, tls)
	}
	c.Deploy("site", compose)
	for _, container := range c.Containers(server, "site") {
		for _, network := range container.NetworkSettings.Networks {
			s.replicas = append(s.replicas, network.IPAddress+":80")
		}
	}
	if len(s.replicas) != 2 {
		t.Fatalf("the replicas have the addresses %v, want two", s.replicas)
	}
	return proxy{"Tug", port, server.IngressPid(t), func() string { return c.Run("logs", "--access", "-p", "site").Stdout }}
}

// startCaddy runs plain Caddy until the test ends, with one route for each list of hosts. Its access log has the
// default format, and goes to a file.
func (s *site) startCaddy(t testing.TB, on *cluster.Node, name string, port int, routes [][]string) proxy {
	t.Helper()
	var upstreams, routeConfigs []string
	for _, address := range s.replicas {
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
	var files, policies string
	if s.certificate != nil {
		files = fmt.Sprintf(`{"certificate": %q, "key": %q}`, s.certificate.File, s.certificate.KeyFile)
		policies = `"tls_connection_policies": [{}],`
	}
	dir := t.TempDir()
	config := filepath.Join(dir, "caddy.json")
	must(t, os.WriteFile(config, fmt.Appendf(nil, `{
		"admin": {"disabled": true, "config": {"persist": false}},
		"logging": {"logs": {
			"default": {"level": "ERROR"},
			"access": {"include": ["http.log.access"], "writer": {"output": "stdout"}}
		}},
		"apps": {
			"tls": {"certificates": {"load_files": [%s]}},
			"http": {"servers": {"site": {
				"listen": [":%d"], "protocols": ["h1", "h2"], "automatic_https": {"disable": true}, "logs": {}, %s "routes": [%s]
			}}}
		}
	}`, files, port, policies, strings.Join(routeConfigs, ",")), 0o600))
	log := filepath.Join(dir, "access.log")
	caddy := on.Spawn(t, "sh", "-c", `exec "$@" >"$0"`, log,
		"env", "XDG_DATA_HOME="+dir, "XDG_CONFIG_HOME="+dir, hosts.Build(t, "./test/bench/caddy"), config)
	return proxy{name, port, caddy.Pid(), reader(t, log)}
}

// startNginx runs nginx until the test ends, with a worker for each core and a server for each host. Its access log
// has the default format, and goes to a file.
func (s *site) startNginx(t testing.TB, on *cluster.Node, port int) proxy {
	t.Helper()
	dir := t.TempDir()
	var http strings.Builder
	for _, use := range []string{"client_body", "proxy", "fastcgi", "uwsgi", "scgi"} {
		fmt.Fprintf(&http, "%s_temp_path %s;\n", use, dir)
	}
	listen := fmt.Sprint(port)
	if s.certificate != nil {
		listen += " ssl"
		fmt.Fprintf(&http, "ssl_protocols TLSv1.3; ssl_certificate %s; ssl_certificate_key %s;\n", s.certificate.File, s.certificate.KeyFile)
	}
	fmt.Fprintf(&http, "upstream app { server %s; keepalive %d; keepalive_requests 1000000; }\n", strings.Join(s.replicas, "; server "), idleUpstreams)
	fmt.Fprintf(&http, "server { listen %s default_server reuseport; return 404; }\n", listen)
	for _, name := range s.hosts {
		fmt.Fprintf(&http, "server { listen %s; server_name %s; location / { proxy_pass http://app; } }\n", listen, name)
	}
	config := filepath.Join(dir, "nginx.conf")
	must(t, os.WriteFile(config, fmt.Appendf(nil, `
		daemon off; pid nginx.pid; worker_processes auto; worker_rlimit_nofile 16384;
		events { worker_connections 16384; }
		http {
			access_log access.log;
			keepalive_requests 1000000;
			server_names_hash_max_size 8192;
			map $http_upgrade $connection_upgrade { default upgrade; "" ""; }
			proxy_http_version 1.1;
			proxy_set_header Connection $connection_upgrade;
			proxy_set_header Upgrade $http_upgrade;
			proxy_set_header Host $host;
			proxy_set_header X-Forwarded-For $remote_addr;
			proxy_set_header X-Forwarded-Host $host;
			proxy_set_header X-Forwarded-Proto $scheme;
			%s
		}`, &http), 0o600))
	nginx := on.Spawn(t, installed(t, "nginx"), "-p", dir, "-c", config, "-e", "stderr")
	// Killed, it would leave its workers on the port.
	t.Cleanup(nginx.Stop)
	return proxy{"nginx", port, nginx.Pid(), reader(t, filepath.Join(dir, "access.log"))}
}

func reader(t testing.TB, file string) func() string {
	return func() string {
		text, err := os.ReadFile(file)
		must(t, err)
		return string(text)
	}
}
