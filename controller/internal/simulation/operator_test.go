package simulation

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/admission"
	"github.com/tugctl/tug/controller/internal/errdefs"
	"github.com/tugctl/tug/controller/internal/release"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/validate"
)

// operator is the name of the credential in every call.
const operator = "admin"

// operatorClient makes the calls of an operator, and tells the checkers what was asked for and acknowledged.
type operatorClient struct {
	*cluster
	control *controlPlane
	stored  *storedState
	check   checkers
	// leftData are the services that may start without their data.
	leftData []string
	// dataTimeout is that of moves and restores. Zero leaves it to chance.
	dataTimeout time.Duration
}

func refused(err error) bool { return err != nil && !errors.Is(err, errdefs.Unavailable) }

// operatorCall makes an operator's call. Its error is nil if it was done, and Unavailable if it may have been.
func (o *operatorClient) operatorCall(c *controller, what string, f func() error) (err error) {
	o.note("%s gets: %s", c.name, what)
	if o.control.call(func() { err = f() }); err != nil {
		o.trace.add(err.Error(), "failed; refused %t", refused(err))
	}
	return err
}

// deploy returns nil if the deploy was refused or not answered.
func (o *operatorClient) deploy(c *controller, file *tugv1.Project) *tugv1.DeployResponse {
	timeout := 20*time.Second + o.random.upTo(30*time.Second)
	if o.faultsEnded {
		timeout = time.Minute
	}
	return o.deployWithin(c, file, timeout)
}

func (o *operatorClient) deployWithin(c *controller, file *tugv1.Project, timeout time.Duration) (response *tugv1.DeployResponse) {
	o.must(validate.Project(file))
	request := release.Request{Project: proto.CloneOf(file), Timeout: timeout}
	err := o.operatorCall(c, "deploy "+file.Name+": "+describeFile(file), func() (err error) {
		response, err = c.Releases.Deploy(request, o.optionsFor(file))
		return err
	})
	if err != nil {
		o.counts["deploys: refused or unanswered"]++
		return nil
	}
	o.counts["deploys: acknowledged"]++
	o.check.promises.acknowledge(file, response)
	return response
}

func (o *operatorClient) optionsFor(file *tugv1.Project) admission.Options {
	// All services here have one image, so one that is added as db is removed looks like db under a new name.
	if model.Service(file, "db") == nil {
		return admission.Options{LeaveData: append([]string{"db"}, o.leftData...)}
	}
	return admission.Options{LeaveData: o.leftData}
}

func (o *operatorClient) rollBack(c *controller, name string) {
	var response *tugv1.RollbackResponse
	err := o.operatorCall(c, "rollback "+name, func() (err error) {
		response, err = c.Releases.Rollback(name, release.Request{Timeout: 30 * time.Second}, false)
		return err
	})
	if err == nil {
		o.check.promises.acknowledge(o.stored.project(name).definitions[response.Target], response.Deploy)
	}
}

// adjust scales or restarts a service, and repeats the call as a client does that lost the answer.
func (o *operatorClient) adjust(c *controller, file *tugv1.Project) {
	name, service := file.Name, pick(o.random, file.Services).GetName()
	request := release.Request{Author: operator, Timeout: 30 * time.Second, ID: fmt.Sprint(o.random.Uint64())}
	do, what := c.Releases.Restart, "restart "+service
	if request.Restarted = []string{service}; o.random.oneIn(2) {
		request.Restarted, request.Scaled = nil, map[string]uint32{service: uint32(o.random.IntN(4))}
		do, what = c.Releases.Scale, fmt.Sprintf("scale %s=%d", service, request.Scaled[service])
	}
	var first, second *tugv1.DeployResponse
	err := o.operatorCall(c, what+" -p "+name, func() (err error) {
		if first, err = do(name, request, false); err == nil {
			second, _ = do(name, request, false) // It is nil after an error.
		}
		return err
	})
	if err != nil {
		return
	}
	o.counts["scales and restarts: acknowledged"]++
	if second != nil && first.Release.RequestId == request.ID && second.Release.Number != first.Release.Number {
		o.fail(promiseDurable, "a repeated %s made release %d after %d", what, second.Release.Number, first.Release.Number)
	}
	o.check.promises.acknowledge(o.stored.project(name).definitions[first.Release.Number], first)
}

func (o *operatorClient) remove(c *controller, name string, volumes bool) {
	what := "rm " + name
	if volumes {
		what += " --volumes"
	}
	wasHeld := o.stored.held(name)
	err := o.operatorCall(c, what, func() error { return c.Projects.Remove(operator, nil, name, volumes) })
	if wasHeld && !o.stored.held(name) {
		o.noteRemovalOfHeld(c, name)
	}
	if volumes && !refused(err) {
		o.check.data.abandon(volumeOf(name), "", true)
		o.check.copies.allowDeletions(name)
	}
}

// noteRemovalOfHeld is called when `rm` has ended the hold of a restored project, whose record may then be deleted at once.
// The operator has given up the containers of the nodes that this leader has heard from, and no others.
func (o *operatorClient) noteRemovalOfHeld(c *controller, name string) {
	for _, m := range o.machines {
		if project := m.projects[name]; project != nil && proto.Equal(m.epoch, c.term.Epoch()) {
			for _, container := range project.containers {
				o.stored.historyOf(containerAt(name, m.name, container.plan.Key)).stopOrdered = time.Now()
			}
		}
	}
}

func (o *operatorClient) removeAnyVolume(c *controller) {
	var volumes []*tugv1.VolumeStatus
	o.control.call(func() { volumes, _ = c.Volumes.List("") }) // It lists none after an error.
	if v := pick(o.random, volumes); v != nil {
		o.removeVolume(c, v, v.NodeOffline || o.random.oneIn(2))
	}
}

func (o *operatorClient) removeVolume(c *controller, v *tugv1.VolumeStatus, forget bool) {
	what := "volume rm " + v.Name + " --node " + v.Pin.Node
	if forget {
		what += " --forget"
		o.stored.project(v.Project).forgottenAt = time.Now()
	}
	err := o.operatorCall(c, what, func() error {
		_, err := c.Volumes.Remove(operator, &tugv1.RemoveVolumeRequest{Project: v.Project, Name: v.Name, Node: v.Pin.Node, Forget: forget})
		return err
	})
	if !refused(err) {
		o.check.data.abandon(v.Name, v.Pin.Node, !forget)
		o.check.copies.abandonArrival(v.Name, v.Pin.Node)
	}
}

func (o *operatorClient) setDraining(c *controller, m *machine, draining bool) {
	what := "node resume "
	if draining {
		what = "node drain "
	}
	_ = o.operatorCall(c, what+m.name, func() error { return c.Nodes.SetDraining(operator, m.name, draining) })
}

func (o *operatorClient) toggleLabel(c *controller, m *machine) {
	add, remove := []string{"ssd"}, []string(nil)
	if slices.Contains(o.stored.nodes[m.name].GetLabels(), "ssd") {
		add, remove = remove, add
	}
	_ = o.operatorCall(c, "node label "+m.name, func() error {
		_, err := c.Nodes.Label(operator, m.name, add, remove)
		return err
	})
}

func (o *operatorClient) removeNode(c *controller, m *machine, force bool) {
	what := "node rm " + m.name
	if force {
		what += " --force"
	}
	err := o.operatorCall(c, what, func() error {
		_, err := c.Nodes.Remove(operator, m.name, force)
		return err
	})
	if !refused(err) {
		o.check.copies.forgetCopies(m)
	}
}

func (o *operatorClient) confirm(c *controller) {
	_ = o.operatorCall(c, "controller confirm", func() error { return c.Restore.Confirm(operator) })
}
