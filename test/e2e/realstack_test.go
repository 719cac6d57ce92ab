package e2e

import (
	"testing"

	"github.com/tugctl/tug/test/internal/cluster"
	"github.com/tugctl/tug/test/internal/images"
)

// With no resolver directive, nginx looks the app up once, as it starts.
const nginxConf = `
events {}
http {
  access_log off;
  server {
    listen 80;
    location / { proxy_pass http://app:8000; }
  }
}
`

const realStack = `
services:
  nginx:
    image: nginx:debian
    ports: ["8080:80"]
    volumes: ["./nginx.conf:/etc/nginx/nginx.conf:ro"]
    depends_on: [app]
    x-tug: {placement: {nodes: [host1]}}
  app:
    image: guestbook:1
    environment: {VERSION: v1, PGHOST: db, PGUSER: postgres, PGPASSWORD: sesame}
    depends_on: {db: {condition: service_healthy}}
    x-tug: {placement: {nodes: [host2]}} # app
  db:
    image: postgres:debian
    environment: {POSTGRES_PASSWORD: sesame}
    volumes: ["rows:/var/lib/postgresql/data"]
    healthcheck: {test: pg_isready -h 127.0.0.1, interval: 500ms, start_period: 90s}
    x-tug: {placement: {nodes: [host3]}}
volumes:
  rows:
`

func TestNginxAnAppAndPostgreSQLOnThreeHosts(t *testing.T) {
	t.Parallel()
	const front = "http://10.77.0.1:8080/"
	c := cluster.Start(t, 3)
	images.Nginx(t).Load(t, "nginx:debian", c.Nodes[0].Host)
	images.Guestbook(t).Load(t, "guestbook:1", c.Nodes[0].Host, c.Nodes[1].Host, c.Nodes[2].Host)
	images.Postgres(t).Load(t, "postgres:debian", c.Nodes[2].Host)

	c.Write("stack", "nginx.conf", nginxConf)
	c.Deploy("stack", realStack)
	for i, service := range []string{"nginx", "app", "db"} {
		if ports := c.Container(c.Nodes[i], "stack", service).HostConfig.PortBindings; (len(ports) > 0) != (service == "nginx") {
			t.Errorf("%s publishes %v", service, ports)
		}
	}
	c.Put(front, "first")
	c.Answers(front, "v1: first\n")

	runs, file := c.Runs("stack"), edit(realStack, "v1", "v2")
	c.Deploy("stack", file)
	c.Answers(front, "v2: first\n")
	runs = c.Restarted("stack", runs, "app")

	// To the database's node, then to nginx's.
	rows := "v2: first"
	for _, node := range []*cluster.Node{c.Nodes[2], c.Nodes[0]} {
		c.Deploy("stack", edit(file, "[host2]}} # app", "["+node.Name+"]}}"))
		c.Put(front, node.Name)
		rows += "," + node.Name
		c.Answers(front, rows+"\n")
		c.Container(node, "stack", "app")
		runs = c.Restarted("stack", runs, "app")
	}
}
