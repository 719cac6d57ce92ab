package chaos

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/test/hosts"
	"github.com/tugctl/tug/test/internal/cluster"
)

// A world is four nodes, of which the first three have controllers, the last two the ingress, the first
// a caller, and the second the data. Users and the operator are on a fifth host, which never fails.
type world struct {
	t testing.TB
	*cluster.Cluster
	nodes, ingresses []*cluster.Node
	dataNode, client *cluster.Node
	callerNode       *cluster.Node
	controllers      []*cluster.Controller
	// leader is as of the last recovery.
	leader                      *cluster.Controller
	agentDisks, controllerDisks map[*cluster.Node]*hosts.Disk
	// logs has every run of every daemon, by a name for its file.
	logs map[string]*hosts.Process

	traffic  *traffic
	operator *operator
	writes   *writeLog
	// ledger is nil unless some fault needs it.
	ledger   *ledger
	episodes []*episode
	// tally counts what a summary should tell.
	tally map[string]int
}

func newWorld(t testing.TB) *world {
	t.Helper()
	c := cluster.New(t, 5)
	w := &world{
		t: t, Cluster: c, nodes: c.Nodes[:4], ingresses: c.Nodes[2:4], dataNode: c.Nodes[1], client: c.Nodes[4],
		callerNode: c.Nodes[0],
		agentDisks: map[*cluster.Node]*hosts.Disk{}, controllerDisks: map[*cluster.Node]*hosts.Disk{},
		logs: map[string]*hosts.Process{}, tally: map[string]int{},
	}
	t.Cleanup(w.saveLogs)
	// Each disk is mounted on its daemon's data folder.
	for i, n := range w.nodes {
		w.agentDisks[n] = n.SmallDisk(t, "agent", 64<<20)
		if i < 3 {
			w.controllerDisks[n] = n.SmallDisk(t, "controller", 256<<20)
		}
	}
	for _, n := range w.ingresses {
		n.Flags = []string{"--ingress"}
	}
	c.StartController()
	w.controllers = c.Grow(w.nodes[1:3]...)
	c.Join(w.nodes...)
	for _, ctl := range w.controllers {
		w.keepLog(ctl.Node, "controller", ctl.Process)
	}
	for _, n := range w.nodes {
		w.keepLog(n, "agent", n.Agent)
	}
	// The operator has a copy of the credential, which no full disk touches.
	credential, err := os.ReadFile(c.Admin())
	w.must(err)
	c.ControllerDir = filepath.Dir(c.Write("operator", "admin.yaml", string(credential)))

	c.Write("bystander", "note.txt", "undisturbed")
	c.Deploy("bystander", bystanderFile)
	c.Run(w.writeShop(noChange, 0, versions{})...)
	w.must(patiently(w.daemonsAreBack))
	w.writes = startWriteLog(w)
	w.must(patiently(w.settled))
	w.traffic, w.operator = startTraffic(w), startOperator(w)
	return w
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) keepLog(n *cluster.Node, daemon string, p *hosts.Process) {
	w.logs[fmt.Sprintf("%s-%s-%02d.log", n.Name, daemon, len(w.episodes))] = p
}

func (w *world) saveLogs() {
	for name, p := range w.logs {
		if err := os.WriteFile(filepath.Join(w.t.ArtifactDir(), name), []byte(p.Output()), 0o600); err != nil {
			w.t.Error(err)
		}
	}
}

func (w *world) startController(ctl *cluster.Controller) {
	w.Restart(ctl)
	w.keepLog(ctl.Node, "controller", ctl.Process)
}

func (w *world) startAgent(n *cluster.Node) {
	w.StartAgent(n)
	w.keepLog(n, "agent", n.Agent)
}

// controllerOn is nil for a host that has none.
func (w *world) controllerOn(n *cluster.Node) *cluster.Controller {
	for _, ctl := range w.controllers {
		if ctl.Node == n {
			return ctl
		}
	}
	return nil
}

func exited(p *hosts.Process) bool {
	select {
	case <-p.Done():
		return true
	default:
		return false
	}
}

// patiently is Eventually that returns its failure, for a checker to name.
func patiently(check func() error) error {
	for start := time.Now(); ; time.Sleep(150 * time.Millisecond) {
		err := check()
		if err == nil {
			return nil
		} else if time.Since(start) > cluster.Patience {
			return fmt.Errorf("after %v: %w", cluster.Patience, err)
		}
	}
}

// ask runs a listing of tugctl's.
func (w *world) ask(answer proto.Message, args ...string) error {
	ctx, cancel := context.WithTimeout(w.t.Context(), cluster.Patience)
	defer cancel()
	var stderr strings.Builder
	cmd := w.TugctlFrom(ctx, w.client, append(args, "--json")...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return fmt.Errorf("tugctl %s: %w: %s", strings.Join(args, " "), err, &stderr)
	}
	return protojson.Unmarshal(out, answer)
}

// daemonsAreBack is nil if one controller leads, the rest stand by, every node is online and every ingress answers.
func (w *world) daemonsAreBack() error {
	for _, n := range w.nodes {
		if exited(n.Agent) {
			w.t.Fatalf("the agent on %s has ended by itself: %s", n.Name, n.Agent.Ending())
		}
		if ctl := w.controllerOn(n); ctl != nil && exited(ctl.Process) {
			w.t.Fatalf("the controller on %s has ended by itself: %s", n.Name, ctl.Process.Ending())
		}
	}
	controllers, nodes := &tugv1.ListControllersResponse{}, &tugv1.ListNodesResponse{}
	if err := errors.Join(w.ask(controllers, "controller", "ls"), w.ask(nodes, "node", "ls")); err != nil {
		return err
	}
	states := map[tugv1.ControllerState]int{}
	for _, ctl := range w.controllers {
		for _, listed := range controllers.Controllers {
			if slices.Contains(listed.Addresses, ctl.Address()) {
				if states[listed.State]++; listed.State == tugv1.ControllerState_CONTROLLER_STATE_LEADER {
					w.leader = ctl
				}
			}
		}
	}
	if states[tugv1.ControllerState_CONTROLLER_STATE_LEADER] != 1 || states[tugv1.ControllerState_CONTROLLER_STATE_STANDBY] != len(w.controllers)-1 {
		return fmt.Errorf("the controllers are %v", controllers.Controllers)
	}
	if len(nodes.Nodes) != len(w.nodes) || slices.ContainsFunc(nodes.Nodes, func(n *tugv1.Node) bool { return !n.Online }) {
		return fmt.Errorf("the nodes are %v", nodes.Nodes)
	}
	for _, n := range w.ingresses {
		if err := w.throughIngress(n, "/", `"version"`); err != nil {
			return err
		}
	}
	return nil
}

// settled is nil if the controller has nothing left to do, and the apps agree.
func (w *world) settled() error {
	listing := &tugv1.ListProjectsResponse{}
	if err := w.ask(listing, "status", "--all"); err != nil {
		return err
	}
	if err := amiss(listing); err != nil {
		return err
	}
	return w.serves(w.inspect())
}

// serves is nil if each replica has one container, which runs, and if published ports,
// shipped files, routes, names and the overlay all work. It asks no controller.
func (w *world) serves(now snapshot) error {
	slots := map[slot]bool{}
	for _, r := range now {
		if !r.running || slots[r.slot] {
			return fmt.Errorf("%v is stopped or has a twin, among %v", r, now)
		}
		slots[r.slot] = true
	}
	if want := webReplicas + 2 + len(w.nodes); len(now) != want {
		return fmt.Errorf("want %d containers, but there are %v", want, now)
	}
	for _, n := range w.nodes {
		if note, err := w.Request(w.client, http.MethodGet, fmt.Sprintf("http://%s:8080/file?path=/note.txt", n.Address), ""); note != "undisturbed" {
			return errors.Join(fmt.Errorf("the bystander on %s answers %q", n.Name, note), err)
		}
	}
	for _, n := range w.ingresses {
		// Replicas take requests in turn.
		for range webReplicas {
			if err := w.throughIngress(n, "/get?url=http://db/", `"name":"db"`); err != nil {
				return err
			}
		}
	}
	for range webReplicas {
		if _, err := w.Request(w.client, http.MethodGet, w.callerURL("/get?url=http://web/"), ""); err != nil {
			return err
		}
	}
	_, err := w.Request(w.client, http.MethodGet, w.dbURL("/"), "")
	return err
}

func (w *world) throughIngress(n *cluster.Node, path, text string) error {
	browser := w.BrowserFrom(w.client, n, 3*time.Second)
	defer browser.Close()
	if err := browser.Expect(http.MethodGet, shopURL+path, "", http.StatusOK, text); err != nil {
		return fmt.Errorf("through %s: %w", n.Name, err)
	}
	return nil
}

func (w *world) callerURL(path string) string {
	return fmt.Sprintf("http://%s:8081%s", w.callerNode.Address, path)
}

func (w *world) dbURL(path string) string {
	return fmt.Sprintf("http://%s:5432%s", w.dataNode.Address, path)
}
