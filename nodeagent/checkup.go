package nodeagent

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/disk"
	"github.com/tugctl/tug/nodeagent/internal/engine"
	"github.com/tugctl/tug/nodeagent/internal/overlay"
	"github.com/tugctl/tug/nodeagent/internal/reach"
)

const (
	// checkupLimit closes the probe even if the controller never ends the stream.
	checkupLimit = time.Minute
	// dockerAnswer and trialAnswer end before the controller's wait for a step does.
	dockerAnswer = 4 * time.Second
	trialAnswer  = 6 * time.Second
)

// checkup is a node's part in one run of `tugctl doctor`.
type checkup struct {
	cfg     Config
	engine  *engine.Engine
	overlay *overlay.Overlay
	member  *membership
	log     *slog.Logger
	// probe is nil until it listens.
	probe *overlay.Probe
}

// checkup answers the controller's steps until it has no more.
func (o *orders) checkup(ctx context.Context, client tugv1.CheckupServiceClient, order *tugv1.CheckupOrder) {
	ctx, cancel := context.WithTimeout(ctx, checkupLimit)
	defer cancel()
	stream, err := client.Checkup(ctx)
	if err != nil {
		return // The controller reports the silence.
	}
	c := &checkup{cfg: o.cfg, engine: o.node.Engine, overlay: o.overlay, member: o.member, log: o.node.Log}
	defer c.close()
	for answer := (&tugv1.CheckupRequest{Id: order.GetId()}); stream.Send(answer) == nil; {
		question, err := stream.Recv()
		if err != nil {
			return
		}
		answer = &tugv1.CheckupRequest{Time: timestamppb.Now()}
		if err := c.take(ctx, question, answer); err != nil {
			answer.Problem = engine.Excerpt(err.Error())
		}
	}
}

func (c *checkup) close() {
	if c.probe == nil {
		return
	}
	if err := c.probe.Close(); err != nil {
		c.log.Warn("cannot remove the overlay's probe", "error", err)
	}
}

// take does one step, and fills in the answer.
func (c *checkup) take(ctx context.Context, question *tugv1.CheckupResponse, answer *tugv1.CheckupRequest) (err error) {
	peers := map[netip.Addr]int{}
	for text, size := range question.GetPeers() {
		address, err := netip.ParseAddr(text)
		if err != nil {
			return err
		}
		peers[address] = int(size)
	}
	switch step := question.GetStep(); {
	case step == tugv1.CheckupStep_CHECKUP_STEP_CLOCK:
		return nil
	case step == tugv1.CheckupStep_CHECKUP_STEP_MACHINE:
		return c.describeMachine(ctx, answer)
	case step == tugv1.CheckupStep_CHECKUP_STEP_LISTEN && c.probe == nil:
		answer.Mtu = uint32(overlay.LinkMTU(c.cfg.Address))
		answer.DropsForwarded = c.dropsForwarded(ctx)
		var links []overlay.Peer
		for address := range peers {
			key := question.GetWireguardKeys()[address.String()]
			links = append(links, overlay.Peer{Address: address, Key: key, Encrypt: key != nil})
		}
		c.probe, err = c.overlay.Listen(ctx, question.GetMark(), links)
		return err
	case step == tugv1.CheckupStep_CHECKUP_STEP_SEND && c.probe != nil:
		return c.probe.Send(ctx, peers)
	case step == tugv1.CheckupStep_CHECKUP_STEP_COLLECT && c.probe != nil:
		answer.Arrived = map[string]uint32{}
		for peer, size := range c.probe.Arrived(ctx, peers) {
			answer.Arrived[peer.String()] = uint32(size)
		}
		return nil
	}
	return errors.New("the agent does not know this step; upgrade it to the controller's version")
}

// dropsForwarded tries the part of the containers' path that the overlay's probe leaves out. It needs a network of
// Docker's, whose rules decide too. A trial that fails, or that Docker is slow to allow, finds nothing.
func (c *checkup) dropsForwarded(ctx context.Context) bool {
	found := make(chan bool, 2)
	go func() {
		var trialErr error
		err := c.engine.Preflight.OnTrialNetwork(ctx, func(bridge string, a, b netip.Addr) {
			var drops bool
			drops, trialErr = reach.DropsForwarded(bridge, a, b)
			found <- drops
		})
		if err = errors.Join(err, trialErr); err != nil {
			c.log.Warn("cannot try whether the firewall forwards containers' packets", "error", err)
		}
		found <- false
	}()
	select {
	case drops := <-found:
		return drops
	case <-time.After(trialAnswer):
		return false
	}
}

func (c *checkup) describeMachine(ctx context.Context, answer *tugv1.CheckupRequest) error {
	answer.CertificateExpiresAt = timestamppb.New(c.member.current().Expiry())
	answer.Disks = []*tugv1.Disk{disk.Measure(c.cfg.DataDir)}
	ctx, cancel := context.WithTimeout(ctx, dockerAnswer)
	defer cancel()
	if err := c.engine.Ping(ctx); err != nil {
		return err
	}
	for _, root := range c.engine.DataRoots() {
		answer.Disks = append(answer.Disks, disk.Measure(root))
	}
	// The check may make a trial network, which cannot be abandoned. A slow Docker must not cost the whole answer.
	missing := make(chan bool, 1)
	go func() { missing <- c.engine.Preflight.ChainsMissing(ctx) }()
	select {
	case answer.DockerChainsMissing = <-missing:
	case <-ctx.Done():
	}
	return nil
}
