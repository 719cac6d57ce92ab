package bench

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/docker/docker/api/types/container"
	"golang.org/x/sys/unix"

	"github.com/tugctl/tug/test/internal/cluster"
	"github.com/tugctl/tug/test/internal/figures"
	"github.com/tugctl/tug/test/internal/images"
)

const (
	moveRounds = 3
	// movedPage is the size of each write. A cluster.Dictation makes 1,000 a second.
	movedPage = "8192"
	hotFiles  = "/data/hot/*"
)

const movingScribe = `
services:
  scribe:
    image: scribe:1
    command: ["` + movedPage + `", "` + hotFiles + `"]
    ports: ["8080:8080"]
    volumes: ["data:/data"]
    x-tug: {placement: {nodes: [%s]}}
volumes:
  data: {}
`

// dataShape is 2 GB of files, of which the first few are written to.
type dataShape struct{ files, size, hot int }

// BenchmarkMove times the longest silence that a caller meets while its service changes nodes, over a link of 1 Gbit/s.
func BenchmarkMove(b *testing.B) {
	b.Run("ManyFiles", func(b *testing.B) {
		benchmarkMove(b, "20,000 files, of which 1,000 are written to", dataShape{files: 20_000, size: 100_000, hot: 1000})
	})
	b.Run("LargeFiles", func(b *testing.B) {
		benchmarkMove(b, "2 files, with writes all over both", dataShape{files: 2, size: 1_000_000_000, hot: 2})
	})
}

func benchmarkMove(b *testing.B, title string, shape dataShape) {
	c := cluster.Start(b, 3)
	from, to := c.Nodes[1], c.Nodes[2]
	images.Scribe(b).Load(b, "scribe:1", from.Host, to.Host)
	for _, n := range []*cluster.Node{from, to} {
		c.Shell(n, "tc qdisc replace dev eth0 root tbf rate 1gbit burst 1mb latency 20ms")
	}
	c.Deploy("store", fmt.Sprintf(movingScribe, from.Name))
	shape.create(b, c.MountSource(from, "store", "scribe"))
	dictation := c.Dictate(from, to)
	dictation.Check(from)

	tug := figures.Times("Tug")
	for range moveRounds {
		c.Deploy("store", fmt.Sprintf(movingScribe, to.Name), "--move-data")
		tug.AddTime(dictation.Check(to))
		for _, kept := range c.Status("store").GetKept() {
			c.Run("volume", "rm", kept.GetName()+"@"+kept.GetSpare().GetId())
		}
		unix.Sync()
		dictation.Check(to)
		from, to = to, from
	}
	for _, n := range c.Nodes {
		for line := range strings.Lines(n.Agent.Output()) {
			if _, pass, found := strings.Cut(line, " pass="); found {
				fmt.Printf("To %s, a pass: %s", n.Name, pass)
			}
		}
	}

	data := c.MountSource(from, "store", "scribe")
	c.Run("rm", "-p", "store")
	running := runScribe(b, from, data)
	byHand := figures.Times("stop, rsync and start")
	for round := range moveRounds {
		url := serveRsync(b, c, from, data, 8730+round)
		copied := filepath.Join(to.Dir, fmt.Sprint("copy", round))
		unix.Sync()
		dictation.Check(from)
		must(b, from.Docker.ContainerStop(b.Context(), running, container.StopOptions{}))
		c.Shell(to, "rsync -a "+url+" "+copied)
		running = runScribe(b, to, copied)
		byHand.AddTime(dictation.Check(to))
		must(b, os.RemoveAll(data))
		from, to, data = to, from, copied
	}
	figures.Print(b, "Down while 2 GB move: "+title, tug, byHand)
	figures.AtMost(b, tug, byHand, 0.25)
}

func (s dataShape) create(b *testing.B, dir string) {
	var filesystem unix.Statfs_t
	if must(b, unix.Statfs(dir, &filesystem)); filesystem.Type != unix.EXT4_SUPER_MAGIC {
		b.Fatalf("the target is for ext4, which %s is not on", dir)
	}
	random, content := rand.NewChaCha8([32]byte{1}), make([]byte, s.size)
	for i := range s.files {
		folder := filepath.Join(dir, "hot")
		if i >= s.hot {
			folder = filepath.Join(dir, fmt.Sprint("cold", i/200))
		}
		_, _ = random.Read(content)
		must(b, os.MkdirAll(folder, 0o755))
		must(b, os.WriteFile(filepath.Join(folder, fmt.Sprint(i)), content, 0o644))
	}
	unix.Sync()
}

// runScribe starts the service with Docker alone, and with no network to set up.
func runScribe(b *testing.B, n *cluster.Node, data string) (id string) {
	created, err := n.Docker.ContainerCreate(b.Context(),
		&container.Config{Image: "scribe:1", Cmd: []string{movedPage, hotFiles}},
		&container.HostConfig{NetworkMode: "host", Binds: []string{data + ":/data"}}, nil, nil, "")
	must(b, err)
	must(b, n.Docker.ContainerStart(b.Context(), created.ID, container.StartOptions{}))
	return created.ID
}

// serveRsync starts rsync's daemon, which spends no time on encryption.
func serveRsync(b *testing.B, c *cluster.Cluster, n *cluster.Node, data string, port int) (url string) {
	config := c.Write("rsyncd", fmt.Sprint(port), "reverse lookup = no\n[data]\nuid = 0\ngid = 0\npath = "+data+"\n")
	n.Spawn(b, "rsync", "--daemon", "--no-detach", "--config="+config, "--log-file=/dev/null",
		"--address="+n.Address.String(), fmt.Sprint("--port=", port))
	address := net.JoinHostPort(n.Address.String(), fmt.Sprint(port))
	c.Eventually("rsync's daemon", func() error {
		conn, err := n.DialContext(b.Context(), "tcp", address)
		if err == nil {
			conn.Close()
		}
		return err
	})
	return "rsync://" + address + "/data/"
}
