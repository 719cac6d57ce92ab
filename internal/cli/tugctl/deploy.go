package tugctl

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/cli"
)

const (
	defaultTimeout    = 5 * time.Minute
	waitForController = "the controller is not answering; trying again"
)

// verdictMargin is how long after a release's deadline a controller may take to
// say how it ended. Tests shorten it.
var verdictMargin = 30 * time.Second

func (a *app) deployCommand() *cobra.Command {
	var (
		flags   projectFlags
		detach  bool
		timeout time.Duration
	)
	cmd := &cobra.Command{
		Use:   "deploy",
		Short: "Release a Compose file and wait until it serves",
		Long: `Release a Compose file. Only the services that changed are replaced.

It exits with 0 only when the release is serving. The controller owns the
release, which goes on if tugctl is interrupted or loses its connection.`,
		Example: `  tugctl deploy
  tugctl deploy -f compose.yaml -f production.yaml -p shop
  tugctl deploy --env-file production.env --timeout 15m`,
		Args:       cli.NoArgs,
		SuggestFor: []string{"up", "apply"},
		RunE: func(cmd *cobra.Command, _ []string) error {
			if timeout <= 0 {
				return cli.Usagef("--timeout must be more than zero, such as 5m")
			}
			project, err := flags.load(cmd.Context(), a.log)
			if err != nil {
				return err
			}
			return a.deploy(cmd.Context(), &tugv1.DeployRequest{Project: project, Timeout: durationpb.New(timeout)}, detach)
		},
	}
	flags.registerForLoad(cmd)
	cmd.Flags().BoolVarP(&detach, "detach", "d", false, "return once the release is accepted")
	cmd.Flags().DurationVar(&timeout, "timeout", defaultTimeout, "fail the release if it is not serving after this long")
	return cmd
}

func (a *app) deploy(ctx context.Context, request *tugv1.DeployRequest, detach bool) error {
	c, err := a.connect(ctx)
	if err != nil {
		return err
	}
	defer c.close()
	statusCommand := "`tugctl status -p " + request.GetProject().GetName() + "`"
	accepted, err := call(ctx, c, c.Deploy, request)
	if errors.Is(err, errInterrupted) {
		return fmt.Errorf("interrupted; if the controller accepted the release, it goes on: see %s", statusCommand)
	} else if err != nil {
		return err
	}
	a.log.notices(accepted.GetNotices())

	release := accepted.GetRelease()
	title := fmt.Sprintf("release %d of %s", release.GetNumber(), release.GetProject())
	unchanged := accepted.GetUnchanged() && release.GetState() == tugv1.ReleaseState_RELEASE_STATE_SUCCEEDED
	switch {
	case unchanged:
	case detach:
		a.out.linef("Accepted: %s is under way. Follow it with %s.", title, statusCommand)
		return nil
	case accepted.GetUnchanged():
		a.log.linef("Following %s, which is already under way", title)
	default:
		a.log.linef("Deploying %s", title)
	}

	last, err := a.watch(ctx, c, release)
	if errors.Is(err, errInterrupted) {
		return fmt.Errorf("interrupted; %s goes on: see %s", title, statusCommand)
	} else if err != nil {
		return fmt.Errorf("%w\nThe outcome of %s is unknown: see %s", err, title, statusCommand)
	}
	switch state := last.GetRelease().GetState(); state {
	case tugv1.ReleaseState_RELEASE_STATE_SUCCEEDED:
		if unchanged {
			a.out.linef("%s: nothing changed; release %d is serving", release.GetProject(), release.GetNumber())
		} else {
			a.out.linef("%s: release %d is serving", release.GetProject(), release.GetNumber())
		}
		a.printPorts(last.GetProject())
		return nil
	case tugv1.ReleaseState_RELEASE_STATE_FAILED:
		return fmt.Errorf("%s failed\n  %s", title, strings.Join(failureLines(last.GetRelease().GetFailure()), "\n  "))
	case tugv1.ReleaseState_RELEASE_STATE_SUPERSEDED:
		return fmt.Errorf("%s was superseded by %s before it ended; see %s", title, successor(last), statusCommand)
	default:
		return fmt.Errorf("%s ended in the state %s, which this tugctl does not know; see %s", title, state, statusCommand)
	}
}

// watch shows a release's progress, and returns the message in which it has ended.
func (a *app) watch(ctx context.Context, c *client, release *tugv1.Release) (*tugv1.WatchReleaseResponse, error) {
	// Both times are the controller's, so this machine's clock may be wrong.
	limit := release.GetDeadline().AsTime().Sub(release.GetCreatedAt().AsTime()) + verdictMargin
	display := newProgress(a.log.file)
	defer display.stop()

	var (
		last *tugv1.WatchReleaseResponse
		rows []string
	)
	request := &tugv1.WatchReleaseRequest{Project: release.GetProject(), Number: release.GetNumber()}
	update := func(message *tugv1.WatchReleaseResponse) {
		last = message
		// A release that had already ended has no progress to show.
		if !hasEnded(release) {
			rows = progressRows(message.GetProject())
			display.show(rows, message.GetProject().GetWaitingFor())
		}
	}
	err := follow(ctx, limit,
		func(ctx context.Context) error { return receive(ctx, c.WatchRelease, request, update) },
		func() bool { return hasEnded(last.GetRelease()) },
		func() { display.show(rows, []string{waitForController}) })
	return last, c.explain(ctx, err)
}

func hasEnded(release *tugv1.Release) bool {
	return release != nil && release.GetState() != tugv1.ReleaseState_RELEASE_STATE_DEPLOYING
}

func progressRows(project *tugv1.ProjectStatus) []string {
	var rows []string
	for _, r := range project.GetReplicas() {
		row := fmt.Sprintf("  %s on %s: %s", replicaName(r), r.GetNode(), replicaState(r))
		if r.GetRelease() != project.GetRelease().GetNumber() {
			row += fmt.Sprintf(" (from release %d)", r.GetRelease())
		}
		if cause := r.GetStatus().GetDiagnosis().GetMessage(); cause != "" {
			row += ": " + cause
		}
		rows = append(rows, row)
	}
	return rows
}

func successor(last *tugv1.WatchReleaseResponse) string {
	if newest := last.GetProject().GetRelease(); newest.GetNumber() > last.GetRelease().GetNumber() {
		return fmt.Sprintf("release %d", newest.GetNumber())
	}
	return "the project's removal"
}

// printPorts says where each published port answers.
func (a *app) printPorts(project *tugv1.ProjectStatus) {
	var (
		rows  [][]string
		ports []*tugv1.Port
	)
	for _, r := range project.GetReplicas() {
		if isLeaving(r) {
			continue
		}
		for _, port := range mergePorts(r.GetStatus().GetPorts()) {
			rows = append(rows, []string{r.GetService(), formatPort(port), "on " + r.GetNode()})
			ports = append(ports, port)
		}
	}
	a.out.table("  ", rows)
	if i := slices.IndexFunc(ports, isPrivate); i >= 0 {
		a.log.linef("To open a port to the world, write it in the file as %q. Docker then bypasses the host's firewall.", publicEntry(ports[i]))
	}
}
