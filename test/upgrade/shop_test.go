package upgrade

import (
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/tugctl/tug/test/hosts"
	"github.com/tugctl/tug/test/internal/cluster"
)

const shopFile = `
services:
  web:
    build: .
    environment: {VERSION: VERSION_HERE, TOKEN: "${TOKEN}", REGION: "${REGION}"}
    volumes: ["./page:/page:ro"]
    secrets: [key]
    x-tug:
      placement: {nodes: [host2, host3]}
      ingress: {host: shop.example.com, port: 80, tls: "off"}
      rollout: {strategy: rolling}
  db:
    image: app:1
    ports: ["8080:80"]
    volumes: ["rows:/rows", "./uploads:/uploads", "./conf:/conf", "/anonymous"]
    x-tug: {placement: {nodes: [host3]}}
secrets:
  key: {environment: TOKEN}
volumes:
  rows:
`

const (
	shopURL = "http://shop.example.com/"
	dbFile  = "http://10.77.0.3:8080/file?path="
	token   = "hunter2"
)

// written has a file in each kind of place where the shop keeps data.
var written = []string{"/rows/order", "/uploads/photo", "/conf/generated", "/anonymous/note"}

// shop is an app with a route, a secret, a build, shipped files and data.
type shop struct {
	t *testing.T
	c *cluster.Cluster
}

func newShop(t *testing.T, c *cluster.Cluster) shop {
	t.Helper()
	program, err := os.ReadFile(hosts.Build(t, "./test/app"))
	must(t, err)
	must(t, os.Chmod(c.Write("shop", "app", string(program)), 0o755))
	c.Write("shop", "Dockerfile", "FROM scratch\nCOPY app /app\nENTRYPOINT [\"/app\"]\n")
	c.Write("shop", ".env", "REGION=north\n")
	c.Write("shop", "conf/main.cf", "shipped")
	must(t, c.TryWith(token, "secret", "set", "-p", "shop", "TOKEN").Err())
	return shop{t, c}
}

func (s shop) deploy(version string) {
	s.t.Helper()
	s.c.Write("shop", "page", "the page of "+version)
	s.c.Deploy("shop", strings.Replace(shopFile, "VERSION_HERE", version, 1))
}

func (s shop) writeData() {
	s.t.Helper()
	for _, path := range written {
		s.c.Put(dbFile+path, "kept in "+path)
	}
}

// serves checks that a version answers with its files, its secret and all the data.
func (s shop) serves(version string) {
	s.t.Helper()
	must(s.t, s.check(version))
	for _, path := range written {
		s.c.Answers(dbFile+path, "kept in "+path)
	}
	s.c.Answers(dbFile+"/conf/main.cf", "shipped")
}

func (s shop) check(version string) error {
	browser := s.c.Browser(s.c.Nodes[0], nil)
	defer browser.Close()
	for path, want := range map[string]string{
		"env?name=VERSION": version, "env?name=REGION": "north", "env?name=TOKEN": token,
		"file?path=/run/secrets/key": token, "file?path=/page": "the page of " + version,
	} {
		if err := browser.Expect(http.MethodGet, shopURL+path, "", http.StatusOK, want); err != nil {
			return err
		}
	}
	return nil
}
