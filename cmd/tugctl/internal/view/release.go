package view

import (
	"github.com/docker/go-units"

	"github.com/tugctl/tug/cmd/internal/cli"
	"github.com/tugctl/tug/cmd/tugctl/internal/terminal"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client/deploy"
	"github.com/tugctl/tug/internal/client/describe"
	"github.com/tugctl/tug/internal/english"
)

// Release prints the events of a release: results go to out, and all else to log.
type Release struct {
	out, log *terminal.Printer
	// progress is nil except while a release is watched.
	progress terminal.Progress
	rows     []string
	// proposed is whether the plan has been shown before the release was accepted.
	proposed bool
}

// NewRelease returns a view whose Show can be given to deploy.New.
func NewRelease(out, log *terminal.Printer) *Release { return &Release{out: out, log: log} }

// Show prints one event.
func (r *Release) Show(event deploy.Event) {
	switch e := event.(type) {
	case deploy.Notices:
		r.log.Notes(e)
	case deploy.BuildOutput:
		r.log.Linef("  %s | %s", e.Service, e.Line)
	case deploy.ImageFallback:
		r.log.Linef("%s cannot get %s (%s), so it is sent from this machine's Docker",
			e.Failure.GetNode(), e.Image, e.Failure.GetDiagnosis().GetMessage())
	case deploy.UploadProgress:
		r.log.Linef("Uploading: %s of %s", units.HumanSize(float64(e.Sent)), units.HumanSize(float64(e.Total)))
	case deploy.Uploaded:
		r.log.Linef("Uploaded %s", units.HumanSize(float64(e.Total)))
	case deploy.SecretsStored:
		r.secretsStored(e)
	case deploy.Proposed:
		printPlan(r.log, "a restore of "+e.Plan.GetRelease().GetProject(), e.Plan)
		r.log.Notes(e.Plan.GetNotices())
		r.proposed = true
	case deploy.Accepted:
		r.accepted(e)
	case deploy.Progress:
		r.rows = progressRows(e.Project)
		r.showProgress(e.Project.GetWaitingFor(), meters(e.Project)...)
	case deploy.ControllerLost:
		r.showProgress([]string{ControllerLost})
	case deploy.WatchEnded:
		if r.progress != nil {
			r.progress.Stop()
		}
		r.progress, r.rows = nil, nil
	case deploy.Failed:
		r.log.Raw(cli.Text(e.Err.Error()) + "\n")
	case deploy.RollingBack:
		r.log.Linef("Rolling back, as %s", describe.Release(e.Release))
	case deploy.AwaitingRevert:
		r.log.Linef("Waiting up to %s for %s to return to what ran before",
			e.Limit, english.List(e.Services, describe.LongList))
	case deploy.Serving:
		r.serving(e)
	case deploy.AwaitingCertificates:
		r.log.Linef("Waiting up to %.0f seconds for the certificate of %s",
			e.Limit.Seconds(), english.List(e.Hosts, describe.LongList))
	case deploy.CertificateNews:
		r.log.Linef("  %s", describe.Certificate(e.Certificate))
	}
}

func (r *Release) secretsStored(e deploy.SecretsStored) {
	releases := e.Response.GetDeploy() != nil
	for _, secret := range e.Response.GetSecrets() {
		var next string
		if len(secret.GetServices()) == 0 || secret.GetPending() && !releases {
			next = "; the next deploy will use it"
		} else if !releases {
			next = "; what runs has this value already"
		}
		r.out.Linef("%s: secret %s is stored, as version %d%s", e.Project, secret.GetName(), secret.GetVersion(), next)
	}
}

func (r *Release) accepted(e deploy.Accepted) {
	release := e.Response.GetRelease()
	if !r.proposed {
		if hasPlan(e.Response) {
			printPlan(r.log, describe.Release(release), e.Response)
		}
		printPreview(r.log, e.Response)
		r.log.Notes(e.Response.GetNotices())
	}
	switch {
	case e.Detached:
		r.out.Linef("Accepted: %s is under way. Follow it with %s.",
			describe.Release(release), describe.StatusCommand(release.GetProject()))
	case e.Response.GetUnchanged() && release.GetState() == tugv1.ReleaseState_RELEASE_STATE_SUCCEEDED:
	case e.Response.GetUnchanged():
		r.log.Linef("Following %s, which is already under way", describe.Release(release))
	case release.GetRollbackTo() != 0:
		r.log.Linef("Rolling back to release %d, as %s", release.GetRollbackTo(), describe.Release(release))
	case describe.Adjustment(release) != "":
		r.log.Linef("Running %s, as %s", describe.Adjustment(release), describe.Release(release))
	default:
		r.log.Linef("Deploying %s", describe.Release(release))
	}
}

func (r *Release) showProgress(waits []string, meters ...terminal.Meter) {
	if r.progress == nil {
		r.progress = terminal.NewProgress(r.log)
	}
	r.progress.Show(r.rows, waits, meters...)
}

func (r *Release) serving(e deploy.Serving) {
	var unchanged string
	if e.Unchanged {
		unchanged = "nothing changed; "
	}
	state := "is serving"
	if stopped := e.Project.GetStoppedServices(); len(stopped) > 0 {
		state = "is in place, with " + english.List(stopped, describe.LongList) + " stopped"
	}
	r.out.Linef("%s: %srelease %d %s", e.Release.GetProject(), unchanged, e.Release.GetNumber(), state)
	if !e.Unchanged {
		printDataOutcome(r.out, r.log, e.Release, e.Project)
	}
	printRoutes(r.out, e.Project)
	printPorts(r.out, r.log, e.Project, e.File)
	r.log.Notes(e.Project.GetWarnings())
}

func progressRows(project *tugv1.ProjectStatus) []string {
	var rows []string
	for _, r := range project.GetReplicas() {
		rows = append(rows, "  "+describe.ContainerWithCause(project, r))
	}
	return rows
}
