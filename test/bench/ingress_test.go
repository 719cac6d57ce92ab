package bench

import (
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
	// Many short rounds spread a slow spell of the machine over all the proxies.
	loadRounds      = 7
	loadTime        = time.Second
	loadConnections = 64
	// ingressTarget is the least share of plain Caddy's GETs.
	ingressTarget = 0.9
)

// A load is what wrk sends: one kind of request, to each host in turn.
type load struct {
	method     string
	bodyLength int
	hosts      []string
}

// BenchmarkIngress counts the requests a second that wrk, on one host, gets
// through each proxy on another, to the same two containers there.
func BenchmarkIngress(b *testing.B) {
	installed(b, "wrk")
	installed(b, "nginx")
	c := cluster.New(b, 2)
	c.Nodes[0].Flags = []string{"--ingress"}
	c.StartController()
	c.Join(c.Nodes[0])

	b.Run("GET-1-route", func(b *testing.B) {
		compareProxies(b, c, "GETs a second, with 1 route", load{http.MethodGet, 0, hostNames(1)})
	})
	b.Run("GET-1000-routes", func(b *testing.B) {
		compareProxies(b, c, "GETs a second, spread over 1,000 routes", load{http.MethodGet, 0, hostNames(1000)})
	})
	b.Run("POST-1-route", func(b *testing.B) {
		compareProxies(b, c, "POSTs of 1 KiB a second, with 1 route", load{http.MethodPost, 1024, hostNames(1)})
	})
}

func hostNames(n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprintf("site%d.example.com", i))
	}
	return names
}

func compareProxies(b *testing.B, c *cluster.Cluster, title string, l load) {
	server, client := c.Nodes[0], c.Nodes[1]
	replicas := deployRoutes(b, c, l.hosts)
	proxies := []proxy{
		{"Tug", 80},
		startNginx(b, server, 8080, l.hosts, replicas),
		startCaddy(b, server, "Caddy", 8081, slices.Collect(slices.Chunk(l.hosts, 1)), replicas),
	}
	if len(l.hosts) > 1 {
		// Caddy tries its routes one by one, but searches the hosts of a single route by halves.
		proxies = append(proxies, startCaddy(b, server, "Caddy, all hosts in one route", 8082, [][]string{l.hosts}, replicas))
	}

	var urls []string
	var rates []*figures.Series
	for _, p := range proxies {
		url := fmt.Sprintf("http://%s:%d/", server.Address, p.port)
		// The first load that passes also fills the proxy's pools of connections.
		c.Eventually(p.name+" to serve", func() error {
			_, err := l.send(b, client, url)
			return err
		})
		urls, rates = append(urls, url), append(rates, &figures.Series{Name: p.name, Unit: "requests/s"})
	}
	for round := range loadRounds {
		for turn := range proxies {
			i := (round + turn) % len(proxies)
			rate, err := l.send(b, client, urls[i])
			if err != nil {
				b.Fatalf("%s: %v", proxies[i].name, err)
			}
			rates[i].Add(rate)
		}
	}

	figures.Print(b, title, rates...)
	tug, nginx := rates[0], rates[1]
	figures.Ratio(tug, nginx)
	for _, caddy := range rates[2:] {
		if l.method == http.MethodGet {
			figures.AtLeast(b, tug, caddy, ingressTarget)
		} else {
			// Tug alone makes a connection for each, so that none can be lost on an idle one.
			figures.Ratio(tug, caddy)
		}
	}
}

// deployRoutes gives a service a route for each host, and returns the addresses
// of its replicas. There are two, since a GET that has a spare one costs more.
func deployRoutes(t testing.TB, c *cluster.Cluster, names []string) (replicas []string) {
	t.Helper()
	compose := "services:\n  web:\n    image: app:1\n    x-tug:\n      replicas: 2\n      ingress:\n"
	for _, name := range names {
		compose += fmt.Sprintf("        - {host: %s, port: 80, tls: \"off\"}\n", name)
	}
	c.Deploy("site", compose)
	for _, container := range c.Containers(c.Nodes[0], "site") {
		for _, network := range container.NetworkSettings.Networks {
			replicas = append(replicas, network.IPAddress+":80")
		}
	}
	if len(replicas) != 2 {
		t.Fatalf("the replicas have the addresses %v, want two", replicas)
	}
	return replicas
}

// send returns the answers a second. It fails unless each was a 200 from the app.
func (l load) send(t testing.TB, from *cluster.Node, url string) (float64, error) {
	args := append([]string{
		"--threads", "1", "--connections", strconv.Itoa(loadConnections), "--duration", loadTime.String(),
		"--script", "testdata/wrk.lua", url, "--", l.method, strconv.Itoa(l.bodyLength),
	}, l.hosts...)
	output, err := from.Command(t.Context(), installed(t, "wrk"), args...).CombinedOutput()
	var answers, failed, microseconds int
	if err == nil {
		_, tally, _ := strings.Cut(string(output), "\ntally ")
		_, err = fmt.Sscan(tally, &answers, &failed, &microseconds)
	}
	if err == nil && (failed > 0 || answers == 0) {
		err = fmt.Errorf("%d requests failed, and %d were answered", failed, answers)
	}
	if err != nil {
		return 0, fmt.Errorf("wrk: %w\n%s", err, output)
	}
	return float64(answers) / float64(microseconds) * 1e6, nil
}
