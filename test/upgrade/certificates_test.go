package upgrade

import (
	"crypto/tls"
	"errors"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tugctl/tug/test/acme"
	"github.com/tugctl/tug/test/internal/cluster"
	"github.com/tugctl/tug/test/knot"
)

func TestCertificatesOutliveAnUpgradeAndZonesARestore(t *testing.T) {
	t.Parallel()
	for _, commit := range releases {
		t.Run(commit, func(t *testing.T) { upgradeCertificatesFrom(t, commit) })
	}
}

func upgradeCertificatesFrom(t *testing.T, commit string) {
	const registered = "registered an ACME account"
	f := &fleet{Cluster: cluster.New(t, 1), t: t, oldVersion: versionOf(commit)}
	f.ProgramDir = build(t, commit, "./cmd/tugd", "./cmd/tugctl")
	cluster.TugdPath(t)
	n := f.Nodes[0]
	pebble := acme.Start(t, acme.Options{Host: n.Host, Lifetime: 20 * time.Second})
	pebble.Resolve("old.example.com", n.Address)
	n.Flags = []string{"--ingress"}
	f.StartController("--acme-directory", pebble.DirectoryURL, "--acme-ca", pebble.CAFile)
	f.Join(n)
	deploy := func(project, host string) {
		f.Deploy(project, "services: {web: {image: 'app:1', x-tug: {ingress: {host: '"+host+"', port: 80}}}}\n")
	}
	serves := func(host string) error {
		browser := f.Browser(n, &tls.Config{RootCAs: pebble.Roots()})
		defer browser.Close()
		return browser.Expect(http.MethodGet, "https://"+host+"/", "", http.StatusOK, host)
	}
	deploy("old", "old.example.com")
	f.Says(f.Controller.Output(), registered)
	f.Controller.Stop()

	f.ProgramDir = ""
	f.StartController()
	f.Eventually("an order to name the old certificate, and replace it", func() error {
		if pebble.Replaced() == 0 {
			return errors.New("none has")
		}
		return serves("old.example.com")
	})
	if output := f.Controller.Output(); strings.Contains(output, registered) {
		t.Errorf("the old account is not used:\n%s", output)
	}

	f.upgradeAgent(n)
	pebble.ResolveTXT(knot.Start(t, n.Host, map[string]string{"example.net": ""}))
	must(t, f.TryWith("hmac-sha256:tug:"+knot.Secret+"\n", "dns", "add", "example.net", "--rfc2136", n.Address.String()).Err())
	backup := filepath.Join(n.Dir, "backup")
	f.Run("controller", "backup", "--unencrypted", "-o", backup)
	f.Controller.Stop()
	restore(f, backup)
	deploy("new", "*.example.net")
	f.Eventually("the wildcard to be served", func() error { return serves("any.example.net") })
}
