package deploy

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"google.golang.org/protobuf/types/known/durationpb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client"
)

// ErrDeclined means that a restore was not confirmed.
var ErrDeclined = errors.New("nothing was restored")

// MoveVolume moves some data to another node. It fills in the request's timeout and ID.
func (d *Deployer) MoveVolume(ctx context.Context, request *tugv1.MoveVolumeRequest) (*tugv1.DeployResponse, error) {
	request.Timeout, request.DryRun, request.RequestId = durationpb.New(d.options.Timeout), d.options.DryRun, rand.Text()
	response, err := client.Call(ctx, d.client, d.client.Transfers.MoveVolume, request)
	return response.GetDeploy(), d.finish(ctx, request.Project, response.GetDeploy(), err)
}

// MoveOffNode begins to drain a node, and follows the move of each project's data to its end. moves joins the errors
// of those that did not succeed. err means that the drain may not have begun, or that the caller was interrupted.
func (d *Deployer) MoveOffNode(ctx context.Context, node string) (moves, err error) {
	if d.options.DryRun {
		return nil, errors.New("a drain has no dry run; nothing was moved")
	}
	request := &tugv1.MoveOffNodeRequest{Node: node, Timeout: durationpb.New(d.options.Timeout), RequestId: rand.Text()}
	response, err := client.Call(ctx, d.client, d.client.Transfers.MoveOffNode, request)
	if err != nil {
		return nil, unanswered("", err)
	}
	d.report(Notices(response.GetStaying()))
	for _, accepted := range response.GetDeploys() {
		failure := d.finish(ctx, accepted.GetRelease().GetProject(), accepted, nil)
		if ctx.Err() != nil {
			return moves, fmt.Errorf("interrupted; the moves go on, and so does the drain until `tugctl node resume %s`", node)
		}
		moves = errors.Join(moves, failure)
	}
	return moves, nil
}

// Restore asks for the plan, reports it as Proposed, and carries out just that plan if confirm agrees.
// It fills in the request's timeout, ID and expected changes.
func (d *Deployer) Restore(
	ctx context.Context, request *tugv1.RestoreDataRequest, confirm func() bool,
) (*tugv1.DeployResponse, error) {
	request.Timeout, request.DryRun = durationpb.New(d.options.Timeout), true
	plan, err := client.Call(ctx, d.client, d.client.Transfers.RestoreData, request)
	if err != nil || d.options.DryRun {
		return plan.GetDeploy(), err
	}
	request.Expected = plan.GetDeploy().GetRelease().GetData()
	if len(request.Expected) == 0 {
		// The controller takes no expectation as leave to replace anything.
		return nil, fmt.Errorf("%w, since the plan names no data; `tugctl backup ls` lists the backups", ErrDeclined)
	}
	d.report(Proposed{plan.GetDeploy()})
	if !confirm() {
		return nil, ErrDeclined
	}
	request.DryRun, request.RequestId = false, rand.Text()
	response, err := client.Call(ctx, d.client, d.client.Transfers.RestoreData, request)
	return response.GetDeploy(), d.finish(ctx, request.Project, response.GetDeploy(), err)
}
