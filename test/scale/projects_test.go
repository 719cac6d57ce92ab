package scale

import (
	"fmt"
	"strings"
	"testing"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/manifest/compose"
)

const (
	replicasPerNode = 10
	replicasPerShop = 50
)

// shop is the project that fills a cluster, under many names.
const shop = `
services:
  web:
    image: registry.example.com/shop/web:1
    environment: {API_URL: "http://api:8080"}
    x-tug:
      replicas: 20
      ingress: {host: "${COMPOSE_PROJECT_NAME}.localhost", port: 8080}
      health: {path: /up, port: 8080}
      rollout: {strategy: rolling}
  api:
    image: registry.example.com/shop/api:1
    environment: {DATABASE_URL: "postgres://db/shop", CACHE_URL: "redis://cache"}
    depends_on: [db, cache]
    x-tug:
      replicas: 15
      ingress: {host: "${COMPOSE_PROJECT_NAME}.localhost", path: /api, port: 8080}
      health: {path: /up, port: 8080}
      rollout: {strategy: rolling}
  worker:
    image: registry.example.com/shop/api:1
    command: [work]
    depends_on: [db]
    x-tug: {replicas: 12}
  cache:
    image: registry.example.com/redis:8
    x-tug: {replicas: 2}
  db:
    image: registry.example.com/postgres:17
    volumes: ["data:/var/lib/postgresql/data"]
    x-tug:
      replicas: 1
      placement: {labels: [ssd]}
volumes:
  data:
`

const oneService = `
services:
  web:
    image: registry.example.com/site:1
    environment: {VERSION: "%d"}
    x-tug:
      replicas: %d
      ingress: {host: site.localhost, port: 8080}
`

// shops returns the projects that fill so many nodes.
func shops(t testing.TB, nodes int) (projects []*tugv1.Project) {
	for i := range nodes * replicasPerNode / replicasPerShop {
		projects = append(projects, load(t, fmt.Sprintf("shop%03d", i), shop))
	}
	return projects
}

// site returns a version of a project with one service, which has a route.
func site(t testing.TB, version int) *tugv1.Project {
	return load(t, "site", fmt.Sprintf(oneService, version, siteReplicas))
}

func load(t testing.TB, name, file string) *tugv1.Project {
	t.Helper()
	result, err := compose.Load(t.Context(), compose.Options{ProjectName: name, Dir: t.TempDir(), Files: []string{"-"}, Stdin: strings.NewReader(file)})
	must(t, err)
	return result.Project
}
