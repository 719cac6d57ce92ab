package alerts

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// maxListed bounds the effects and the projects in one message.
const maxListed = 10

// List returns all that is wrong: the open alerts with their effects, and the pending symptoms.
func (t *Tracker) List() (all []*tugv1.Alert) {
	effects := t.effects()
	for _, e := range effects[""] {
		all = append(all, withEffects(e, effects[e.Alert.Id]))
	}
	for _, p := range t.pending {
		a := p.alert("", p.since)
		a.Pending = true
		all = append(all, proto.CloneOf(a))
	}
	slices.SortFunc(all, func(a, b *tugv1.Alert) int { return keyOf(a).compare(keyOf(b)) })
	return all
}

// Announced returns the first message of each open alert again, for a receiver that has not had them.
func (t *Tracker) Announced() (messages []*tugv1.AlertMessage) {
	effects := t.effects()
	for _, e := range effects[""] {
		if e.Announced {
			messages = append(messages, message(e, effects[e.Alert.Id], "", e.Alert.Since.AsTime()))
		}
	}
	return messages
}

func withEffects(e *entry, effects []*entry) *tugv1.Alert {
	a := proto.CloneOf(e.Alert)
	for _, effect := range effects {
		a.Effects = append(a.Effects, proto.CloneOf(effect.Alert))
	}
	return a
}

func message(e *entry, effects []*entry, outcome string, now time.Time) *tugv1.AlertMessage {
	listed := effects[:min(len(effects), maxListed)]
	a := withEffects(e, listed)
	for _, effect := range a.Effects {
		effect.Advice, effect.Projects, effect.Since = "", nil, nil
	}
	projects := len(a.Projects)
	a.Projects = a.Projects[:min(projects, maxListed)]
	return &tugv1.AlertMessage{
		Alert: a, Time: timestamppb.New(now), Outcome: outcome,
		MoreEffects: uint32(len(effects) - len(listed)), MoreProjects: uint32(projects - len(a.Projects)),
	}
}

// Within returns the part of a list that concerns some projects, and that names no other. It changes the list.
func Within(all []*tugv1.Alert, chosen func(project string) bool) (kept []*tugv1.Alert) {
	other := func(project string) bool { return project == "" || !chosen(project) }
	for _, a := range all {
		effects := Within(a.Effects, chosen)
		a.Effects, a.Projects, a.Replicas = effects, slices.DeleteFunc(a.Projects, other), 0
		if !other(a.Project) || len(a.Projects) > 0 {
			kept = append(kept, a)
		} else {
			kept = append(kept, effects...)
		}
	}
	return kept
}
