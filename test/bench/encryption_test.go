package bench

import (
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/tugctl/tug/test/internal/cluster"
	"github.com/tugctl/tug/test/internal/figures"
)

const (
	encryptionRounds = 3
	encryptionRound  = 3 * time.Second
	// encryptionRest is long enough for the WireGuard process to give its buffers back.
	encryptionRest = 12 * time.Second
)

const encryptionProject = `
services:
  caller: {image: app:1, x-tug: {placement: {nodes: [host1]}}}
  private: {image: app:1, x-tug: {placement: {nodes: [host2]}}}
  public: {image: app:1, x-tug: {placement: {nodes: [host3]}}}
`

// BenchmarkEncryption downloads over one TCP connection from a container on a private node and one on a public node.
func BenchmarkEncryption(b *testing.B) {
	c := cluster.New(b, 3)
	caller, private, public := c.Nodes[0], c.Nodes[1], c.Nodes[2]
	c.MakePublic(public)
	c.StartController()
	c.Join(c.Nodes...)
	c.Deploy("pipe", encryptionProject)
	// megabytes is the larger of the sender's and the receiver's.
	megabytes := func() (most float64) {
		for _, n := range []*cluster.Node{caller, public} {
			if pid := n.WireGuardPID(); pid != 0 {
				process, err := procfs.NewProc(pid)
				must(b, err)
				most = max(most, processMegabytes(b, []procfs.Proc{process}))
			}
		}
		return most
	}

	plain, encrypted := &figures.Series{Name: "In clear", Unit: "Gbit/s"}, &figures.Series{Name: "Encrypted", Unit: "Gbit/s"}
	idle := &figures.Series{Name: "Before any load", Unit: "MB", Values: []float64{megabytes()}}
	loaded := &figures.Series{Name: "At the end of a download", Unit: "MB"}
	for range encryptionRounds {
		plain.Add(gigabitsFrom(b, caller, c.AddressOf(private, "pipe", "private")))
		encrypted.Add(gigabitsFrom(b, caller, c.AddressOf(public, "pipe", "public")))
		loaded.Add(megabytes())
	}
	figures.Print(b, "Encryption: one TCP connection between two nodes", plain, encrypted)
	figures.Ratio(encrypted, plain)
	if public.WireGuardPID() == 0 {
		fmt.Println("The kernel has WireGuard, so there is no process to measure.")
		return
	}
	time.Sleep(encryptionRest)
	rested := &figures.Series{Name: "After a rest", Unit: "MB", Values: []float64{megabytes()}}
	figures.Print(b, "Encryption: the memory (PSS) of a node's wireguard-go", idle, loaded, rested)
}

func gigabitsFrom(b *testing.B, caller *cluster.Node, address string) float64 {
	b.Helper()
	conn, err := caller.DialContext(b.Context(), "tcp", address+":80")
	must(b, err)
	defer conn.Close()
	_, err = fmt.Fprintf(conn, "GET /bytes?n=%d HTTP/1.0\r\n\r\n", int64(1)<<40)
	must(b, err)
	must(b, conn.SetDeadline(time.Now().Add(encryptionRound)))
	// Only the deadline ends it.
	received, _ := io.Copy(io.Discard, conn)
	if received < 1<<20 {
		b.Fatalf("only %d bytes came from %s", received, address)
	}
	return float64(received) * 8 / 1e9 / encryptionRound.Seconds()
}
