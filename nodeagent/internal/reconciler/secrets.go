package reconciler

import (
	"cmp"
	"encoding/base64"
	"fmt"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/nodeagent/internal/redact"
)

// secretValue returns the version of a secret that a container uses.
func secretValue(project *tugv1.NodePlan, plan *tugv1.ContainerPlan, name string) ([]byte, error) {
	version := plan.GetSpec().GetSecrets()[name]
	for _, secret := range project.GetSecrets() {
		if secret.GetName() == name && secret.GetVersion() == version {
			return secret.GetValue(), nil
		}
	}
	return nil, fmt.Errorf("the plan lacks version %d of the secret %s; "+
		"set it with `tugctl secret set`, and deploy again", version, name)
}

// withSecrets returns a copy of a container's plan with its references filled in, which is for Docker alone.
func withSecrets(project *tugv1.NodePlan, plan *tugv1.ContainerPlan) (filled *tugv1.ContainerPlan, err error) {
	filled = proto.CloneOf(plan)
	model.RewriteTexts(filled.GetSpec(), func(text string) string {
		return model.Expand(text, func(name string) string {
			value, lack := secretValue(project, plan, name)
			err = cmp.Or(err, lack)
			return string(value)
		})
	})
	return filled, err
}

// secrets is what a worker keeps out of its log and its reports.
type secrets struct {
	redact.Filter
	// outdated says that it may have values of earlier plans, which old containers and steps can still show.
	outdated bool
}

func (s *secrets) learn(plan *tugv1.NodePlan) {
	s.outdated = true
	for _, scratch := range plan.GetScratch() {
		s.learn(scratch)
	}
	for _, secret := range plan.GetSecrets() {
		s.Add(string(secret.GetValue()))
	}
	for _, login := range plan.GetLogins() {
		s.Add(login.GetIdentityToken())
		if password := login.GetPassword(); password != "" {
			s.Add(password)
			// A registry's error may quote the request's header.
			s.Add(base64.StdEncoding.EncodeToString([]byte(login.GetUsername() + ":" + password)))
		}
	}
}

func (s *secrets) keepOnly(plan *tugv1.NodePlan) {
	s.Filter = redact.Filter{}
	s.learn(plan)
	s.outdated = false
}

// hideLines keeps nil, which says that no output was read.
func (s *secrets) hideLines(lines []string) []string {
	if lines == nil {
		return nil
	}
	return s.HideAll(lines)
}

// hideIn redacts each of a report's texts, and changes nothing that the report shares with the worker.
func (s *secrets) hideIn(r *tugv1.Report) {
	r.Problem, r.IngressProblem = s.Hide(r.GetProblem()), s.Hide(r.GetIngressProblem())
	s.hideInData(r.GetData())
	if r.GetPrepared().GetProblem() != "" {
		r.Prepared = proto.CloneOf(r.GetPrepared())
		r.Prepared.Problem = s.Hide(r.GetPrepared().GetProblem())
	}
	for _, c := range r.GetContainers() {
		if d := c.GetDiagnosis(); d != nil {
			// The lines were redacted when they were read.
			d.Message = s.Hide(d.GetMessage())
		}
	}
}
