package bench

import (
	"flag"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tugctl/tug/test/internal/cluster"
	"github.com/tugctl/tug/test/internal/figures"
)

const (
	// Many short rounds spread a slow spell of the machine over all the subjects.
	loadRounds      = 7
	loadTime        = time.Second
	loadConnections = 64
	// ingressTarget is the least share of plain Caddy's GETs.
	ingressTarget = 1
	// unloggedTarget is the most percent of its requests that a proxy may leave out of its access log.
	unloggedTarget = 0
)

var ingressRounds = flag.Int("ingress-rounds", 15, "how many times to put each proxy under each load")

// A load is what wrk sends: one kind of request, to each host in turn.
type load struct {
	method     string
	bodyLength int
	hosts      []string
	secure     bool
}

// BenchmarkIngress counts the requests a second that wrk, on one host, gets through each proxy on another, to the
// same two containers there. Every proxy writes an access log.
func BenchmarkIngress(b *testing.B) {
	installed(b, "wrk")
	installed(b, "nginx")
	for _, kind := range []struct {
		name, title string
		load        load
	}{
		{"GET-1-route", "GETs, with 1 route", load{method: http.MethodGet, hosts: hostNames(1)}},
		{"GET-1000-routes", "GETs, spread over 1,000 routes", load{method: http.MethodGet, hosts: hostNames(1000)}},
		{"GET-HTTPS", "GETs over HTTPS, with 1 route", load{method: http.MethodGet, hosts: hostNames(1), secure: true}},
		{"POST-1-route", "POSTs of 1 KiB, with 1 route", load{method: http.MethodPost, bodyLength: 1024, hosts: hostNames(1)}},
	} {
		b.Run(kind.name, func(b *testing.B) { compareProxies(b, kind.title, kind.load) })
	}
}

func hostNames(n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprintf("site%d.example.com", i))
	}
	return names
}

// startProxies returns a cluster with Tug, nginx and Caddy on its first host, in that order.
func startProxies(t testing.TB, names []string, secure bool) (*cluster.Cluster, []proxy) {
	t.Helper()
	c := cluster.New(t, 2)
	server := c.Nodes[0]
	server.Flags = []string{"--ingress"}
	c.StartController()
	c.Join(server)
	s := &site{hosts: names}
	if secure {
		s.certificate = new(c.WriteCertificate("site", names...))
	}
	tug := s.deploy(t, c)
	proxies := []proxy{tug, s.startNginx(t, server, 8080), s.startCaddy(t, server, "Caddy", 8081, slices.Collect(slices.Chunk(names, 1)))}
	if len(names) > 1 {
		// Caddy tries its routes one by one, but searches the hosts of a single route by halves.
		proxies = append(proxies, s.startCaddy(t, server, "Caddy, all hosts in one route", 8082, [][]string{names}))
	}
	return c, proxies
}

func compareProxies(b *testing.B, title string, l load) {
	c, proxies := startProxies(b, l.hosts, l.secure)
	var rates, costs, unlogged []*figures.Series
	for _, p := range proxies {
		// The first load that passes also fills the proxy's pools of connections.
		c.Eventually(p.name+" to serve", func() error {
			_, _, err := l.send(b, c, p, "/warm-up")
			return err
		})
		rates = append(rates, &figures.Series{Name: p.name, Unit: "requests/s"})
		costs = append(costs, &figures.Series{Name: p.name, Unit: "µs"})
	}

	const path = "/measured"
	answered := make([]int, len(proxies))
	for round := range *ingressRounds {
		for turn := range proxies {
			i := (round + turn) % len(proxies)
			processes := proxies[i].processes(b)
			before := processCPU(b, processes)
			answers, took, err := l.send(b, c, proxies[i], path)
			if err != nil {
				b.Fatalf("%s: %v", proxies[i].name, err)
			}
			answered[i] += answers
			rates[i].Add(float64(answers) / took.Seconds())
			costs[i].Add((processCPU(b, processes) - before) / float64(answers) * 1e6)
		}
	}
	// A log may be written a moment late. It also has the few requests that were open as each round ended.
	time.Sleep(2 * time.Second)
	for i, p := range proxies {
		missing := max(0, answered[i]-strings.Count(p.accessLog(), path))
		unlogged = append(unlogged, &figures.Series{Name: p.name, Unit: "%", Values: []float64{100 * float64(missing) / float64(answered[i])}})
	}

	figures.Print(b, title, rates...)
	tug, nginx := rates[0], rates[1]
	figures.Ratio(tug, nginx)
	for _, caddy := range rates[2:] {
		if l.method == http.MethodGet && !l.secure {
			figures.AtLeast(b, tug, caddy, ingressTarget)
		} else {
			figures.Ratio(tug, caddy)
		}
	}
	figures.Print(b, "The proxy's CPU time for each", costs...)
	figures.Print(b, "The share that is missing from the access log", unlogged...)
	for _, s := range unlogged {
		figures.Within(b, s, unloggedTarget)
	}
}

// send runs one round. It fails unless each answer was a 200 from the app.
func (l load) send(t testing.TB, c *cluster.Cluster, p proxy, path string) (answers int, took time.Duration, err error) {
	scheme := "http"
	if l.secure {
		scheme = "https"
	}
	args := append([]string{
		"--threads", "1", "--connections", strconv.Itoa(loadConnections), "--duration", loadTime.String(),
		"--script", "testdata/wrk.lua", fmt.Sprintf("%s://%s:%d%s", scheme, l.hosts[0], p.port, path),
		"--", l.method, strconv.Itoa(l.bodyLength),
	}, l.hosts...)
	wrk := c.Nodes[1].Command(t.Context(), installed(t, "wrk"), args...)
	wrk.Env = append(wrk.Env, "ADDRESS="+c.Nodes[0].Address.String())
	output, err := wrk.CombinedOutput()
	var failed, microseconds int
	if err == nil {
		_, tally, _ := strings.Cut(string(output), "\ntally ")
		_, err = fmt.Sscan(tally, &answers, &failed, &microseconds)
	}
	if err == nil && (failed > 0 || answers == 0) {
		err = fmt.Errorf("%d requests failed, and %d were answered", failed, answers)
	}
	if err != nil {
		return 0, 0, fmt.Errorf("wrk: %w\n%s", err, output)
	}
	return answers, time.Duration(microseconds) * time.Microsecond, nil
}
