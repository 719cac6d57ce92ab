// Package dump backs a service up with its own programs, loads such a backup into spare copies of the service's data,
// and checks that a database starts on restored files.
package dump

import (
	"context"
	"errors"
	"regexp"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/nodeagent/internal/engine"
	"github.com/tugctl/tug/nodeagent/internal/redact"
)

// Runner takes and loads dumps. It is safe for concurrent use. Its methods take a project's whole plan, and their
// errors have none of its secrets.
type Runner struct {
	Engine  *engine.Engine
	OneOffs OneOffs
}

// OneOffs runs scratch containers.
type OneOffs interface {
	// RunScratch starts a plan's only container, and removes it when attend returns. The error says why it could not.
	RunScratch(ctx context.Context, plan *tugv1.NodePlan, program []string, attend func(*engine.Scratch)) error
}

// Copy is a spare copy of some data.
type Copy struct {
	Place *tugv1.DataPlace
	// Path is where the place's contents are on the node.
	Path string
}

// GaveWayError says that a preset cannot stand for a service's data, so that its files must be copied instead.
// No output has been written.
type GaveWayError struct{ Reason string }

func (e *GaveWayError) Error() string { return e.Reason }

// SetupError says that a scratch container could not be run, which tells nothing about the backup.
type SetupError struct{ Err error }

func (e *SetupError) Error() string { return e.Err.Error() }
func (e *SetupError) Unwrap() error { return e.Err }

var passwordVariable = regexp.MustCompile(`(?i)(PASSWORD|PASSWD|PASS|PWD|SECRET|TOKEN)$`)

// conclude returns an error of the same kind without a plan's secrets and passwords, or else why ctx has ended.
func conclude(ctx context.Context, plan *tugv1.NodePlan, err error) error {
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	var secrets redact.Filter
	for _, p := range append([]*tugv1.NodePlan{plan}, plan.GetScratch()...) {
		for _, secret := range p.GetSecrets() {
			secrets.Add(string(secret.GetValue()))
		}
		for _, login := range p.GetLogins() {
			secrets.Add(login.GetPassword())
			secrets.Add(login.GetIdentityToken())
		}
		for _, c := range p.GetContainers() {
			for name, value := range c.GetSpec().GetEnvironment() {
				if passwordVariable.MatchString(name) {
					secrets.Add(value)
				}
			}
		}
	}
	text := secrets.Hide(err.Error())
	if _, gaveWay := errors.AsType[*GaveWayError](err); gaveWay {
		return &GaveWayError{text}
	}
	if _, setup := errors.AsType[*SetupError](err); setup || errors.Is(err, engine.ErrUnavailable) {
		return &SetupError{errors.New(text)}
	}
	return errors.New(text)
}
