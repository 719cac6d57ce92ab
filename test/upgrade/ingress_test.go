package upgrade

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/tugctl/tug/test/internal/cluster"
)

const guardedFile = `
services:
  web:
    image: app:1
    x-tug:
      ingress: {host: guarded.example.com, port: 80, tls: "off", allow: [192.0.2.0/24]}
`

// leaveTheOldIngresses replaces one by hand and one by a flag, and then takes an agent back to the old release.
func leaveTheOldIngresses(f *fleet) {
	f.t.Helper()
	byHand, byFlag := f.Nodes[0], f.Nodes[1]
	f.withNew(func() {
		const way = "kill $(cat ingress/pid)"
		f.Says(f.Try("doctor").Stdout, "the ingress is older than its agent on host1, host2", way)
		f.Fails(f.TryDeploy("guarded", guardedFile), "is older than its agent", way)
		underLoad(f, byHand, func() { f.killIngress(byHand) })
		byFlag.Flags = append(byFlag.Flags, "--trusted-proxy", "192.0.2.1/32")
		underLoad(f, byFlag, func() { f.upgradeAgent(byFlag) })
	})

	f.t.Log("The old agent adopts the new ingress, and can start its own, which the new agent finds in turn.")
	awaitShop := func() {
		f.t.Helper()
		f.Eventually("the shop to be served", func() error { return getAfresh(f, byHand) })
	}
	stopLoad := f.Load(shopURL, byHand)
	f.downgradeAgent(byHand)
	stopLoad()
	adopted := ingressPID(byHand)
	f.killIngress(byHand)
	awaitOtherIngress(f, byHand, adopted)
	awaitShop()
	f.upgradeAgent(byHand)
	f.withNew(func() {
		f.AwaitText(func() string { return f.Try("doctor").Stdout }, "the ingress is older than its agent on host1")
		f.killIngress(byHand)
		f.awaitNewIngress(byHand)
	})
	awaitShop()
}

func awaitOtherIngress(f *fleet, n *cluster.Node, old string) {
	f.t.Helper()
	f.Eventually("the pid file to name another ingress", func() error {
		if pid := ingressPID(n); pid == "" || pid == old {
			return fmt.Errorf("it has %q", pid)
		}
		return nil
	})
}

func ingressPID(n *cluster.Node) string {
	pid, _ := os.ReadFile(filepath.Join(n.AgentDir, "ingress", "pid"))
	return strings.TrimSpace(string(pid))
}

func getAfresh(f *fleet, n *cluster.Node) error {
	browser := f.Browser(n, nil)
	defer browser.Close()
	return browser.Expect(http.MethodGet, shopURL, "", http.StatusOK, "")
}

// underLoad checks the cost that docs/guide/upgrades.md gives for replacing the first release's ingress:
// no connection is refused, and only the old process's connections lose a request. A client can have had two of
// those, since the old process gives up its connections a moment before its socket.
func underLoad(f *fleet, n *cluster.Node, replace func()) {
	f.t.Helper()
	const clients = 8
	var done atomic.Bool
	var sent, lost atomic.Int64
	var running sync.WaitGroup
	defer func() {
		done.Store(true)
		running.Wait()
		f.t.Logf("%d clients without a pause lost %d of %d requests", clients, lost.Load(), sent.Load())
	}()
	for i := range clients {
		browser := f.Browser(n, nil)
		running.Go(func() {
			for failures := 0; !done.Load(); sent.Add(1) {
				if err := browser.Expect(http.MethodPost, shopURL, "body", http.StatusOK, ""); err != nil {
					lost.Add(1)
					if failures++; failures > 2 || strings.Contains(err.Error(), "refused") {
						f.t.Errorf("while the ingress of %s was replaced: %v", n.Name, err)
						return
					}
				}
				if i%2 == 0 {
					browser.Close()
				}
			}
		})
	}
	awaitRequests := func() {
		from := sent.Load()
		f.Eventually("more requests", func() error {
			if more := sent.Load() - from; more < 50*clients {
				return fmt.Errorf("%d were sent", more)
			}
			return nil
		})
	}
	awaitRequests()
	old := ingressPID(n)
	replace()
	f.awaitNewIngress(n)
	awaitOtherIngress(f, n, old)
	awaitRequests()
}
