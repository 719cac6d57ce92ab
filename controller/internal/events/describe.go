package events

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/english"
	"github.com/tugctl/tug/internal/model"
)

// Events are stored unsealed, so their messages have names and numbers, and no text from a node.

// OfNode returns an event about a node.
func OfNode(author, node, format string, args ...any) *tugv1.Event {
	message := fmt.Sprintf(format, args...)
	return &tugv1.Event{Kind: tugv1.EventKind_EVENT_KIND_NODE, Author: author, Node: node, Message: message}
}

// OfSecrets returns the event of an operator who did something to secrets.
func OfSecrets(author, project, did string, names ...string) *tugv1.Event {
	what := " the secret "
	if len(names) > 1 {
		what = fmt.Sprintf(" %d secrets: ", len(names))
	}
	message := did + what + strings.Join(names, ", ")
	return &tugv1.Event{Kind: tugv1.EventKind_EVENT_KIND_SECRET, Author: author, Project: project, Message: message}
}

// OfLogin returns the event of an operator who did something to a registry login.
func OfLogin(author, did, registry string) *tugv1.Event {
	return &tugv1.Event{Kind: tugv1.EventKind_EVENT_KIND_REGISTRY, Author: author, Message: did + " the login for " + registry}
}

// OfDNSZone returns the event of an operator who did something to a DNS zone.
func OfDNSZone(author, did, zone string) *tugv1.Event {
	return &tugv1.Event{Kind: tugv1.EventKind_EVENT_KIND_DNS, Author: author, Message: did + " the DNS zone " + zone}
}

// OfVolume returns the event of an operator who did something to a volume.
func OfVolume(author, did string, volume *tugv1.VolumeStatus) *tugv1.Event {
	return &tugv1.Event{
		Kind: tugv1.EventKind_EVENT_KIND_VOLUME, Author: author, Project: volume.Project, Node: volume.Pin.Node,
		Message: fmt.Sprintf("%s %s on %s", did, volume.Name, volume.Pin.Node),
	}
}

// OfRemoval returns the event of an operator who removed a project.
func OfRemoval(author, project string, withVolumes bool) *tugv1.Event {
	message := "removed the project"
	if withVolumes {
		message += " and its volumes"
	}
	return &tugv1.Event{Kind: tugv1.EventKind_EVENT_KIND_REMOVE, Author: author, Project: project, Message: message}
}

// OfConfirmation returns the event of an operator who confirmed a restored state.
func OfConfirmation(author string) *tugv1.Event {
	return &tugv1.Event{Kind: tugv1.EventKind_EVENT_KIND_BACKUP, Author: author, Message: "confirmed the restored state"}
}

// OfLiveness describes how a node has come or gone. was is nil for a new node.
func OfLiveness(was, now *tugv1.Node) []*tugv1.Event {
	var what string
	switch {
	case was == nil:
		what = "joined"
	case now.Lost && !was.Lost:
		what = "is taken for lost"
	case now.Online && !was.Online:
		what = "is online"
	case model.Silent(now) && !model.Silent(was):
		what = "has a silent agent, but other nodes reach it"
	case was.Online && !now.Online:
		what = "is offline"
	default:
		return nil
	}
	return []*tugv1.Event{OfNode("", now.Name, "%s %s", now.Name, what)}
}

// OfReleases describes which of the changed releases, given in order, have begun or ended.
func OfReleases(before map[uint64]*tugv1.Release, changed []*tugv1.Release) (events []*tugv1.Event) {
	var automatic uint64
	for _, release := range changed {
		was := before[release.Number]
		if was == nil {
			event := releaseBegan(release)
			if release.Number == automatic {
				event.Author = ""
				event.Message = fmt.Sprintf("release %d rolls back to release %d, as the file asks",
					release.Number, release.RollbackTo)
			}
			events = append(events, event)
		}
		if release.State != was.GetState() && release.State != tugv1.ReleaseState_RELEASE_STATE_DEPLOYING {
			events = append(events, releaseEnded(release))
		}
		automatic = release.RolledBackBy
	}
	return events
}

func releaseBegan(release *tugv1.Release) *tugv1.Event {
	event := &tugv1.Event{Author: release.Author, Project: release.Project, Release: release.Number}
	var what string
	switch {
	case release.DataOnly:
		event.Kind, what = tugv1.EventKind_EVENT_KIND_VOLUME, describeData(release.Data)
	case release.RollbackTo != 0:
		event.Kind, what = tugv1.EventKind_EVENT_KIND_ROLLBACK, fmt.Sprintf("a rollback to release %d", release.RollbackTo)
	case len(release.Scaled) > 0:
		event.Kind, what = tugv1.EventKind_EVENT_KIND_SCALE, "scaling to"
		for _, name := range slices.Sorted(maps.Keys(release.Scaled)) {
			what += fmt.Sprintf(" %s=%d", name, release.Scaled[name])
		}
	case len(release.Restarted) > 0:
		event.Kind, what = tugv1.EventKind_EVENT_KIND_RESTART, "a restart of "+strings.Join(release.Restarted, ", ")
	case len(release.NewSecrets) > 0:
		event.Kind, what = tugv1.EventKind_EVENT_KIND_SECRET, "rolling out "+strings.Join(release.NewSecrets, ", ")
	case len(release.Changed) > 0:
		event.Kind, what = tugv1.EventKind_EVENT_KIND_DEPLOY, "a deploy that changes "+strings.Join(release.Changed, ", ")
	default:
		event.Kind, what = tugv1.EventKind_EVENT_KIND_DEPLOY, "a deploy"
	}
	event.Message = fmt.Sprintf("began release %d, %s", release.Number, what)
	return event
}

func releaseEnded(release *tugv1.Release) *tugv1.Event {
	event := &tugv1.Event{Kind: tugv1.EventKind_EVENT_KIND_RELEASE, Project: release.Project, Release: release.Number}
	what := "succeeded"
	switch failure := release.Failure; release.State {
	case tugv1.ReleaseState_RELEASE_STATE_SUPERSEDED:
		what = "was superseded"
	case tugv1.ReleaseState_RELEASE_STATE_FAILED:
		what = "failed"
		// The node names the service of a failed fetch.
		if _, known := release.Images[failure.GetService()]; known {
			event.Service, event.Node = failure.Service, failure.Node
			what += fmt.Sprintf(" at %s on %s%s", failure.Service, failure.Node, exitReason(failure.Diagnosis))
		}
	}
	event.Message = fmt.Sprintf("release %d %s", release.Number, what)
	return event
}

// exitReason is the end of a sentence about a container that may have exited.
func exitReason(d *tugv1.Diagnosis) string {
	switch {
	case d.GetOomKilled():
		return ": out of memory"
	case d != nil && d.ExitCode != nil:
		return fmt.Sprintf(": exit code %d", d.GetExitCode())
	}
	return ""
}

// OfEvictions describes the replicas of a project that move off a draining, silent, lost or removed node,
// in one event for each service and node. nodeOf returns nil for a removed node.
func OfEvictions(
	project *tugv1.ProjectState, before, after []*tugv1.Replica, nodeOf func(string) *tugv1.Node,
) (events []*tugv1.Event) {
	leaving := map[model.Key]string{}
	for _, r := range before {
		if model.Vacating(nodeOf(r.Node)) || slices.Contains(project.StaleNodes, r.Node) {
			leaving[model.Key{Service: r.Service, Slot: r.Slot}] = r.Node
		}
	}
	byServiceAndNode := map[[2]string]*tugv1.Event{}
	for _, r := range after {
		from, ok := leaving[model.Key{Service: r.Service, Slot: r.Slot}]
		if !ok || from == r.Node {
			continue
		}
		move := fmt.Sprintf("%s-%d to %s", r.Service, r.Slot, r.Node)
		if event := byServiceAndNode[[2]string{r.Service, from}]; event != nil {
			event.Message += ", " + move
			continue
		}
		why := "draining"
		if node := nodeOf(from); node == nil {
			why = "removed"
		} else if node.Lost {
			why = "lost"
		} else if !node.Draining {
			why = "silent"
		}
		event := &tugv1.Event{
			Kind: tugv1.EventKind_EVENT_KIND_EVICTION, Project: project.Name, Service: r.Service, Node: from,
			Message: fmt.Sprintf("%s is %s: moving %s", from, why, move),
		}
		byServiceAndNode[[2]string{r.Service, from}], events = event, append(events, event)
	}
	return events
}

// OfReport describes the containers that have exited, turned unhealthy or recovered between two
// reports. If stored, the earlier report comes from etcd, and has states but no counts of crashes.
func OfReport(node string, before, after *tugv1.Report, stored bool) (events []*tugv1.Event) {
	earlier := map[model.Key]*tugv1.ContainerStatus{}
	for _, c := range before.GetContainers() {
		earlier[model.KeyOf(c.Key)] = c
	}
	for _, c := range after.Containers {
		was := earlier[model.KeyOf(c.Key)]
		entered := func(state tugv1.ContainerState) bool { return c.State == state && was.GetState() != state }
		crashed := c.Crashes > was.GetCrashes()
		if stored && was != nil {
			crashed = entered(tugv1.ContainerState_CONTAINER_STATE_RESTARTING)
		}
		var what string
		switch {
		case entered(tugv1.ContainerState_CONTAINER_STATE_FAILED):
			what = "failed" + exitReason(c.Diagnosis)
		case entered(tugv1.ContainerState_CONTAINER_STATE_DONE) && c.Diagnosis != nil:
			// A job that succeeds has no diagnosis.
			what = "exited with code 0 and stays down"
		case crashed && c.Crashes > 1:
			what = fmt.Sprintf("crashed %d times in a row%s", c.Crashes, exitReason(c.Diagnosis))
		case crashed:
			what = "crashed" + exitReason(c.Diagnosis)
		case entered(tugv1.ContainerState_CONTAINER_STATE_UNHEALTHY):
			what = "is unhealthy"
		case entered(tugv1.ContainerState_CONTAINER_STATE_READY) &&
			(c.Crashes > 0 || was.GetState() == tugv1.ContainerState_CONTAINER_STATE_UNHEALTHY):
			what = "is ready again"
		default:
			continue
		}
		events = append(events, &tugv1.Event{
			Kind: tugv1.EventKind_EVENT_KIND_REPLICA, Project: after.Project, Service: c.Key.GetService(), Node: node,
			Message: fmt.Sprintf("%s-%d on %s %s", c.Key.GetService(), c.Key.GetSlot(), node, what),
		})
	}
	return events
}

// describeData says what a release that only moves or restores data is.
func describeData(changes []*tugv1.DataChange) string {
	const maxNames = 3
	var names []string
	kind := "a move"
	for _, change := range changes {
		names = append(names, change.Name+" to "+change.To)
		if change.Backup != nil || change.Kept != "" {
			kind = "a restore"
		}
	}
	return kind + " of " + english.List(names, maxNames)
}
