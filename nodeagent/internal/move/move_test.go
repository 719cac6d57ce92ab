package move

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/datalink"
	"github.com/tugctl/tug/internal/pki"
	"github.com/tugctl/tug/internal/volume"
	"github.com/tugctl/tug/nodeagent/internal/copies"
	"github.com/tugctl/tug/nodeagent/internal/dataport"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// folders stands in for both nodes' stores, with the volume "data".
type folders struct {
	src      string
	staged   copies.Staged
	missing  bool
	imported []byte
	// stopping, if set, runs before the seal is quiet.
	stopping   func(context.Context)
	sealBroken bool
}

func (f *folders) AwaitQuiet(ctx context.Context, _ string, _ []*tugv1.DataPlace) error {
	if f.stopping != nil {
		f.stopping(ctx)
	}
	return ctx.Err()
}

func (f *folders) IsQuiet(string, []*tugv1.DataPlace) bool { return !f.sealBroken }

func (f *folders) Locate(context.Context, string, *tugv1.DataPlace) (copies.Location, error) {
	if f.missing {
		return copies.Location{}, copies.ErrMissing
	}
	return copies.Location{Path: f.src, IsDir: true}, nil
}

func (f *folders) Export(string, *tugv1.DataPlace) ([]byte, error) { return []byte("side"), nil }

func (f *folders) Stage(context.Context, string, *tugv1.Spare) (copies.Staged, error) {
	return f.staged, errors.Join(os.MkdirAll(f.staged.Path, 0o755), os.MkdirAll(f.staged.Work, 0o700))
}

func (f *folders) Import(_ string, _ *tugv1.Spare, exported []byte) error {
	f.imported = exported
	return nil
}

// wire relays TCP to the source's data port, and can fail after so many bytes from it.
type wire struct {
	carried atomic.Int64
	// fault, if set, is called once, when faultAt bytes have been carried. That connection then carries no more.
	fault   atomic.Pointer[func(net.Conn)]
	faultAt int64
}

func (w *wire) serve(listener net.Listener, to string) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		go w.relay(client, to)
	}
}

func (w *wire) relay(client net.Conn, to string) {
	defer client.Close()
	server, err := net.Dial("tcp", to)
	if err != nil {
		return
	}
	defer server.Close()
	go func() {
		_, _ = io.Copy(server, client)
		server.Close()
	}()
	for buffer := make([]byte, 64<<10); ; {
		n, err := server.Read(buffer)
		if w.carried.Add(int64(n)) > w.faultAt {
			if fault := w.fault.Swap(nil); fault != nil {
				(*fault)(client)
				_, _ = io.Copy(io.Discard, server)
				return
			}
		}
		if _, failed := client.Write(buffer[:n]); err != nil || failed != nil {
			return
		}
	}
}

// pair is two nodes. Both have a tmpfs, and the destination's holds 64 MiB.
type pair struct {
	*folders
	t      *testing.T
	ca     *pki.CA
	sender *Sender
	send   *tugv1.Send
	filler *Filler
	order  *tugv1.Fill
	wire   *wire
}

func (p *pair) node(name string) (datalink.Credentials, *tugv1.DataPeer) {
	credential, err := p.ca.Issue(pki.Identity{Cluster: "c", Role: pki.RoleNode, Name: name})
	must(p.t, err)
	keys, err := tls.X509KeyPair([]byte(credential.Certificate), []byte(credential.Key))
	must(p.t, err)
	peer := &tugv1.DataPeer{Node: name, KeyFingerprint: pki.Fingerprint(keys.Leaf.RawSubjectPublicKeyInfo)}
	return func() *pki.Credential { return credential }, peer
}

func listen(t *testing.T) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener
}

func tmpfs(t *testing.T, size string) string {
	t.Helper()
	dir := t.TempDir()
	must(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "size="+size))
	t.Cleanup(func() { must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	return dir
}

func newPair(t *testing.T) *pair {
	t.Helper()
	if _, err := exec.LookPath("rsync"); (err != nil || os.Geteuid() != 0) && os.Getenv("TUG_TEST_REQUIRE_DOCKER") == "" {
		t.Skip("this test needs root and rsync")
	}
	t.Parallel()
	ca, err := pki.NewCA("c")
	must(t, err)
	disk, log := tmpfs(t, "64m"), slog.New(slog.DiscardHandler)
	p := &pair{t: t, ca: ca, wire: &wire{}, folders: &folders{
		src: tmpfs(t, "128m"), staged: copies.Staged{Path: filepath.Join(disk, "data"), Work: filepath.Join(disk, "work")},
	}}
	sourceKeys, from := p.node("old")
	destinationKeys, to := p.node("new")

	front, vacated := listen(t), listen(t)
	at := netip.MustParseAddrPort(vacated.Addr().String())
	vacated.Close()
	go p.wire.serve(front, at.String())
	from.Address = front.Addr().String()

	p.sender = &Sender{Originals: p.folders, Seals: p.folders, Port: dataport.New(at.Addr(), at.Port(), sourceKeys, log)}
	places := []*tugv1.DataPlace{volume.AtVolume("data")}
	p.send = &tugv1.Send{Fill: "f", Places: places, To: to}
	p.order = &tugv1.Fill{Id: "f", Copy: "c", Places: places, From: from}
	p.filler = &Filler{Spares: p.folders, Credentials: destinationKeys, Patience: DefaultPatience, Log: log}
	p.sender.SetSends("shop", []*tugv1.Send{p.send})
	t.Cleanup(func() { p.sender.SetSends("shop", nil) })
	return p
}

func (p *pair) write(name string, size int) {
	data := make([]byte, size)
	rand.Read(data)
	must(p.t, os.WriteFile(filepath.Join(p.src, name), data, 0o644))
}

// fill runs a fill to its end, and calls stop when it has caught up, before the plan turns final.
func (p *pair) fill(ctx context.Context, stop func()) (statuses []*tugv1.FillStatus, err error) {
	final := make(chan struct{})
	turnFinal := sync.OnceFunc(func() {
		stop()
		close(final)
	})
	err = p.filler.Fill(ctx, "shop", nil, p.order, final, func(status *tugv1.FillStatus) {
		statuses = append(statuses, status)
		if status.GetState() == tugv1.FillState_FILL_STATE_CAUGHT_UP {
			turnFinal()
		}
	})
	return statuses, err
}

func (p *pair) assertCopied() {
	p.t.Helper()
	if out, err := exec.Command("diff", "-rq", p.src, p.staged.Path).CombinedOutput(); err != nil {
		p.t.Errorf("%v: %s", err, out)
	}
	if !bytes.Equal(p.imported, []byte("side")) {
		p.t.Errorf("the side data is %q", p.imported)
	}
}

func (p *pair) assertFails(want string, stop func()) {
	p.t.Helper()
	if _, err := p.fill(p.t.Context(), stop); err == nil || !strings.Contains(err.Error(), want) {
		p.t.Errorf("got %v, want %q", err, want)
	}
}

func (p *pair) neverStops() { p.t.Error("the service was stopped") }

func TestLastPassWaitsForTheSeal(t *testing.T) {
	p := newPair(t)
	p.write("a", 10<<20)
	p.stopping = func(context.Context) { p.write("written while stopping", 100) }
	statuses, err := p.fill(t.Context(), func() {})
	must(t, err)
	p.assertCopied()
	if first := statuses[1]; first.GetTotal() != 10<<20 || first.GetDone() > 1<<20 {
		t.Errorf("after measuring it reported %v", first)
	}
	if last := statuses[len(statuses)-1]; last.GetDone() != last.GetTotal() {
		t.Errorf("at the end it reported %v", last)
	}
}

func TestBrokenSealFailsTheFill(t *testing.T) {
	p := newPair(t)
	p.sealBroken = true
	p.assertFails("a container has used the data", func() {})
}

func TestTooLittleRoomIsFoundFirst(t *testing.T) {
	p := newPair(t)
	p.write("a", 62<<20) // It would fit, but for the reserve.
	p.assertFails("too little room for data", p.neverStops)
	if carried := p.wire.carried.Load(); carried > 1<<20 {
		t.Errorf("%d bytes were sent", carried)
	}
}

func TestStopsWhenTheReserveGoes(t *testing.T) {
	p := newPair(t)
	p.stopping = func(ctx context.Context) { <-ctx.Done() }
	p.assertFails("the disk has only", func() {
		must(t, os.WriteFile(filepath.Join(p.staged.Work, "other"), make([]byte, 63<<20), 0o600))
	})
}

func TestResumes(t *testing.T) {
	for name, fault := range map[string]func(p *pair, conn net.Conn, restart func()){
		"broken link":    func(_ *pair, conn net.Conn, _ func()) { conn.Close() },
		"half-open link": func(*pair, net.Conn, func()) {},
		"source restarts": func(p *pair, _ net.Conn, _ func()) {
			p.sender.SetSends("shop", nil)
			p.sender.SetSends("shop", []*tugv1.Send{p.send})
		},
		"destination restarts": func(_ *pair, _ net.Conn, restart func()) { restart() },
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t)
			p.write("a", 40<<20)
			ctx, restart := context.WithCancel(t.Context())
			defer restart()
			p.wire.faultAt = 30 << 20
			p.wire.fault.Store(new(func(conn net.Conn) { fault(p, conn, restart) }))
			_, err := p.fill(ctx, func() {})
			if ctx.Err() != nil {
				_, err = p.fill(t.Context(), func() {})
			}
			must(t, err)
			p.assertCopied()
			if carried := p.wire.carried.Load(); carried > 55<<20 || p.wire.fault.Load() != nil {
				t.Errorf("%d bytes were sent for 40 MiB", carried)
			}
		})
	}
}

func TestBlockedPortIsNamed(t *testing.T) {
	p := newPair(t)
	closed := listen(t)
	closed.Close()
	p.order.From.Address, p.filler.Patience.Early = closed.Addr().String(), 200*time.Millisecond
	_, port, _ := net.SplitHostPort(closed.Addr().String())
	p.assertFails("allow TCP port "+port, p.neverStops)
}

func TestLastPassHasLessPatience(t *testing.T) {
	p := newPair(t)
	p.filler.Patience = Patience{Early: time.Hour, Last: 200 * time.Millisecond}
	p.assertFails("data port of node old", func() { p.sender.SetSends("shop", nil) })
}

func TestSenderRefuses(t *testing.T) {
	for want, change := range map[string]func(*pair){
		"the data is for another node": func(p *pair) { p.filler.Credentials, _ = p.node("new") },
		"is no part of the move":       func(p *pair) { p.order.Places = []*tugv1.DataPlace{volume.AtVolume("other")} },
		"is missing from the node":     func(p *pair) { p.missing = true },
		"has not been told to serve":   func(p *pair) { p.order.Id, p.filler.Patience.Early = "g", 0 },
	} {
		t.Run(want, func(t *testing.T) {
			p := newPair(t)
			p.write("a", 1)
			change(p)
			p.assertFails(want, p.neverStops)
			if names, _ := os.ReadDir(p.staged.Path); len(names) > 0 {
				t.Errorf("it sent %v", names)
			}
		})
	}
}
