package overlay

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/network"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/test/hosts"
)

const patience = 30 * time.Second

// A node is a test host with the overlay that its agent would have.
type node struct {
	*hosts.Host
	number    int
	address   netip.Addr
	namespace netns.NsHandle
	overlay   *Overlay
}

func startNodes(t *testing.T, count int) []*node {
	t.Helper()
	var nodes []*node
	for i, h := range hosts.Start(t, count) {
		h.LoadApp(t, "app")
		n := &node{Host: h, number: i + 1, address: h.Address, namespace: namespaceOf(t, h)}
		n.restartAgent()
		// A veth passes unsegmented packets whatever its MTU, which no real link does.
		n.sh(t, "ip link set eth0 gso_max_segs 1")
		nodes = append(nodes, n)
	}
	return nodes
}

func namespaceOf(t *testing.T, h *hosts.Host) netns.NsHandle {
	listener, err := h.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	socket, err := listener.(*net.TCPListener).File()
	must(t, err)
	defer socket.Close()
	fd, err := unix.IoctlRetInt(int(socket.Fd()), unix.SIOCGSKNS)
	must(t, err)
	t.Cleanup(func() { unix.Close(fd) })
	return netns.NsHandle(fd)
}

func (n *node) restartAgent() {
	n.overlay = New("cluster/"+n.Name, n.address, slog.New(slog.DiscardHandler))
}

// inside runs do on a thread in the node's network. The thread ends with it, so
// do may also change its privileges.
func (n *node) inside(do func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The main thread cannot end, so keep it busy while another does the work.
			defer runtime.UnlockOSThread()
			done <- n.inside(do)
			return
		}
		err := netns.Set(n.namespace)
		if err == nil {
			err = do()
		}
		done <- err
	}()
	return <-done
}

func (n *node) sh(t *testing.T, script string) string {
	t.Helper()
	out, err := n.Command(t.Context(), "sh", "-ec", script).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %s: %v\n%s", n.Name, script, err, out)
	}
	return string(out)
}

// A span is a project with one network, 10.200.VNI.0/24. Node N's gateway ends in N.
type span struct {
	vni      int
	internal bool
	bridges  map[*node]string
	boxes    map[int]*box
}

func newSpan(vni int) *span {
	return &span{vni: vni, bridges: map[*node]string{}, boxes: map[int]*box{}}
}

func (s *span) name() string            { return fmt.Sprint("project", s.vni) }
func (s *span) address(last int) string { return fmt.Sprintf("10.200.%d.%d", s.vni, last) }

func (s *span) join(t *testing.T, mtu int, nodes ...*node) {
	t.Helper()
	for _, n := range nodes {
		created, err := n.Docker.NetworkCreate(t.Context(), s.name(), network.CreateOptions{
			Internal: s.internal,
			Options:  map[string]string{"com.docker.network.driver.mtu": strconv.Itoa(mtu)},
			IPAM:     &network.IPAM{Config: []network.IPAMConfig{{Subnet: s.address(0) + "/24", Gateway: s.address(n.number)}}},
		})
		must(t, err)
		s.bridges[n] = "br-" + created.ID[:12]
	}
}

func (s *span) networks(n *node) []Network {
	plan := &tugv1.NetworkPlan{Network: &tugv1.Network{Name: s.name()}, Gateway: s.address(n.number), Vni: uint32(s.vni)}
	for other := range s.bridges {
		if other == n {
			continue
		}
		peer := &tugv1.Peer{Address: other.address.String(), Neighbours: []*tugv1.Neighbour{{Address: s.address(other.number)}}}
		for _, b := range s.boxes {
			if b.node == other {
				peer.Neighbours = append(peer.Neighbours, &tugv1.Neighbour{Address: b.address})
			}
		}
		plan.Peers = append(plan.Peers, peer)
	}
	return []Network{{Plan: plan, Bridge: s.bridges[n]}}
}

func (s *span) apply(t *testing.T) {
	t.Helper()
	for n := range s.bridges {
		must(t, n.apply(s.name(), s.networks(n)))
	}
}

func (n *node) apply(project string, networks []Network) error {
	return n.inside(func() error { return n.overlay.Apply(project, networks) })
}

// A box is a container that runs the probe.
type box struct {
	node        *node
	id, address string
}

func (s *span) run(t *testing.T, n *node, last int) *box {
	t.Helper()
	b := &box{node: n, address: s.address(last)}
	m, err := derivedMAC(b.address)
	must(t, err)
	endpoint := &network.EndpointSettings{IPAMConfig: &network.EndpointIPAMConfig{IPv4Address: b.address}}
	if n.Docker.ClientVersion() >= "1.44" {
		endpoint.MacAddress = net.HardwareAddr(m[:]).String()
	}
	created, err := n.Docker.ContainerCreate(t.Context(),
		&container.Config{Image: "app", Entrypoint: []string{"/probe"}, Env: []string{"NAME=" + n.Name}},
		&container.HostConfig{
			NetworkMode:   container.NetworkMode(s.name()),
			Binds:         []string{hosts.Build(t, "./nodeagent/internal/overlay/testdata/probe") + ":/probe:ro"},
			RestartPolicy: container.RestartPolicy{Name: container.RestartPolicyAlways},
		},
		&network.NetworkingConfig{EndpointsConfig: map[string]*network.EndpointSettings{s.name(): endpoint}}, nil, "")
	must(t, err)
	b.id, s.boxes[last] = created.ID, b
	must(t, n.Docker.ContainerStart(t.Context(), b.id, container.StartOptions{}))
	return b
}

// ready asks over the box's own node, which needs no overlay.
func (b *box) ready(t *testing.T) *box {
	t.Helper()
	hosts.Eventually(t, patience, "the container at "+b.address, func() error { return b.node.reaches(b) })
	return b
}

func (b *box) remove(t *testing.T) {
	t.Helper()
	must(t, b.node.Docker.ContainerRemove(t.Context(), b.id, container.RemoveOptions{Force: true}))
}

func (n *node) call(url string, body []byte) (string, error) {
	resp, err := n.HTTPClient().Post("http://"+url, "", bytes.NewReader(body))
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != 200 {
		err = fmt.Errorf("%s: %s: %s", n.Name, url, answer)
	}
	return string(answer), err
}

func (n *node) reaches(to *box) error { return to.answered(n.call(to.address, nil)) }

func (b *box) reaches(to *box) error {
	return to.answered(b.node.call(b.address+"/get?url=http://"+to.address, nil))
}

func (b *box) answered(answer string, err error) error {
	if err == nil && !strings.Contains(answer, fmt.Sprintf(`"name":%q`, b.node.Name)) {
		return fmt.Errorf("%s answered %s, but is on %s", b.address, answer, b.node.Name)
	}
	return err
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("error = %v, want one with %q", err, text)
	}
}
