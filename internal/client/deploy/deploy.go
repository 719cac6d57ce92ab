// Package deploy takes a project from its files to a release that serves: it loads the files, builds and uploads
// images, starts the release and follows it. It prints nothing, and reports its progress as typed events.
package deploy

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/blob"
	"github.com/tugctl/tug/internal/client"
	"github.com/tugctl/tug/internal/client/describe"
	"github.com/tugctl/tug/internal/image"
	"github.com/tugctl/tug/internal/validate"
)

// Options are what every kind of release takes.
type Options struct {
	// DryRun asks for the plan, and changes nothing. Secrets have no dry run.
	DryRun bool
	// Detach returns once the release is accepted.
	Detach bool
	// Timeout is how long the release may take before the controller fails it.
	Timeout time.Duration
}

// Deployer starts releases, and follows them. Each method that starts a release returns the controller's answer,
// which in a dry run is the plan. Unless it detaches or is a dry run, its error is nil only if the release is serving.
// After a failure it returns once the old containers serve again, or it is clear that they do not.
type Deployer struct {
	client   *client.Client
	options  Options
	report   func(Event)
	follower follower
}

// New returns a Deployer that passes its progress to report, one event at a time.
func New(c *client.Client, options Options, limits Limits, report func(Event)) *Deployer {
	return &Deployer{
		client: c, options: options, report: report,
		follower: follower{client: c, limits: limits, detach: options.Detach, report: report},
	}
}

// Deploy loads the files, builds and uploads what the nodes need, and releases the project. It fills in the
// request's project, timeout, source and commit. Built images are pushed under registry, or with "" go through the controller.
func (d *Deployer) Deploy(
	ctx context.Context, files *Files, request *tugv1.DeployRequest, registry string,
) (*tugv1.DeployResponse, error) {
	name, err := files.Name(ctx)
	if err != nil {
		return nil, err
	}
	awaitRevision := files.revision(ctx, request.GetRevision().GetMessage(), d.report)
	query := &tugv1.GetInputsRequest{Project: name, Adopt: request.Adopt}
	inputs, err := client.Call(ctx, d.client, d.client.GetInputs, query)
	if err != nil {
		return nil, err
	}
	loaded, err := files.Load(ctx, inputs)
	if err != nil {
		return nil, err
	}
	d.report(Notices(loaded.Notices))
	request.Revision = awaitRevision()
	if len(loaded.Unsupported) > 0 {
		return nil, errors.New(strings.Join(validate.GroupLines(loaded.Unsupported), "\n"))
	}
	request.Project, request.EmptyVariables = loaded.Project, loaded.EmptyVariables
	request.Timeout, request.DryRun = durationpb.New(d.options.Timeout), d.options.DryRun
	// A request with a source costs a call to learn the leader's version, so the source is sent only when it has changed.
	if inputs.Source != nil && inputs.GetSource() != loaded.Origin {
		request.Source = loaded.Origin
	}

	images := &imageSender{
		client: d.client, report: d.report, docker: image.New(os.Environ()),
		loaded: loaded, inputs: inputs, request: request, registry: registry,
	}
	defer images.docker.Close()
	if err := images.selectBuilds(ctx); err != nil {
		return nil, err
	}
	if err := images.buildAll(ctx); err != nil {
		return nil, err
	}
	if err := images.renewDeliveries(ctx); err != nil {
		return nil, err
	}
	for loginsInFile := loaded.Project.Logins; ; {
		images.addLogins(ctx, loginsInFile)
		response, err := d.send(ctx, request, loaded.Blobs)
		failed, ok := errors.AsType[*FailedError](err)
		if !ok {
			return response, err
		}
		if sent, sendErr := images.sendMissing(ctx, failed.Failure); !sent {
			return response, errors.Join(d.follower.awaitRevert(ctx, err), sendErr)
		}
	}
}

// send uploads what the request needs, and follows its release.
func (d *Deployer) send(ctx context.Context, request *tugv1.DeployRequest, blobs blob.Set) (*tugv1.DeployResponse, error) {
	if request.DryRun {
		var err error
		if request.Trees, err = shippedManifests(request.Project, blobs); err != nil {
			return nil, err
		}
		plan, err := client.Call(ctx, d.client, d.client.Deploy, request)
		if plan.GetMissingImage() != nil {
			err = &FailedError{Subject: "the dry run", Failure: plan.MissingImage}
		}
		return plan, err
	}
	if err := upload(ctx, d.client, blobs, d.report); err != nil {
		return nil, fmt.Errorf("nothing was deployed, since the upload did not finish: %w", err)
	}
	// The answer waits until a second controller has the files and images, perhaps over a slow link.
	accepted, err := client.CallWithin(ctx, max(client.CallTimeout, d.options.Timeout), d.client, d.client.Deploy, request)
	if err != nil {
		return nil, unanswered(request.Project.Name, err)
	}
	return accepted, d.follower.follow(ctx, accepted, request.Project)
}

// Rollback asks for its target in a dry run, and then by number: a repeated call
// without a number would roll back the rollback.
func (d *Deployer) Rollback(ctx context.Context, request *tugv1.RollbackRequest) (*tugv1.RollbackResponse, error) {
	request.Timeout, request.DryRun, request.SkipNodes = durationpb.New(d.options.Timeout), true, !d.options.DryRun
	plan, err := client.Call(ctx, d.client, d.client.Rollback, request)
	if err != nil || d.options.DryRun {
		return plan, err
	}
	request.Release, request.DryRun, request.SkipNodes = plan.GetTarget(), false, false
	accepted, err := client.Call(ctx, d.client, d.client.Rollback, request)
	return accepted, d.finish(ctx, request.Project, accepted.GetDeploy(), err)
}

// Scale releases what runs with other replica counts.
func (d *Deployer) Scale(ctx context.Context, project string, counts map[string]uint32) (*tugv1.DeployResponse, error) {
	response, err := client.Call(ctx, d.client, d.client.Scale, &tugv1.ScaleRequest{
		Project: project, Replicas: counts,
		Timeout: durationpb.New(d.options.Timeout), DryRun: d.options.DryRun, RequestId: rand.Text(),
	})
	accepted := response.GetDeploy()
	if accepted != nil && !accepted.Unchanged {
		accepted.Notices = append(accepted.Notices,
			"the next deploy sets the file's counts again; to keep these, put them in the file")
	}
	return accepted, d.finish(ctx, project, accepted, err)
}

// Restart gives new containers to the named services, or with no names to all that stay up.
func (d *Deployer) Restart(ctx context.Context, project string, services []string) (*tugv1.DeployResponse, error) {
	response, err := client.Call(ctx, d.client, d.client.Restart, &tugv1.RestartRequest{
		Project: project, Services: services,
		Timeout: durationpb.New(d.options.Timeout), DryRun: d.options.DryRun, RequestId: rand.Text(),
	})
	return response.GetDeploy(), d.finish(ctx, project, response.GetDeploy(), err)
}

// SetSecrets stores values or brings back versions, and follows the release that this may start.
func (d *Deployer) SetSecrets(ctx context.Context, request *tugv1.SetSecretsRequest) error {
	if d.options.DryRun {
		return errors.New("secrets have no dry run; nothing was stored")
	}
	for _, name := range slices.Sorted(maps.Keys(request.Values)) {
		if err := validate.StoredSecret(name, request.Values[name]); err != nil {
			return fmt.Errorf("%w; nothing was stored", err)
		}
	}
	request.Timeout = durationpb.New(d.options.Timeout)
	response, err := client.Call(ctx, d.client, d.client.SetSecrets, request)
	if err == nil {
		d.report(SecretsStored{Project: request.Project, Response: response})
	}
	return d.finish(ctx, request.Project, response.GetDeploy(), err)
}

// finish takes the result of a call that asked for a release, and follows the release if there is one.
func (d *Deployer) finish(ctx context.Context, project string, accepted *tugv1.DeployResponse, callErr error) error {
	if callErr != nil || accepted == nil || d.options.DryRun {
		return unanswered(project, callErr)
	}
	return d.follower.awaitRevert(ctx, d.follower.follow(ctx, accepted, nil))
}

// unanswered explains the failure of a call that asked for a release.
func unanswered(project string, err error) error {
	if errors.Is(err, client.ErrInterrupted) {
		return fmt.Errorf("interrupted; if the controller accepted the release, it goes on: see %s",
			describe.StatusCommand(project))
	}
	return err
}
