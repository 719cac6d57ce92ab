package events

import (
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/english"
)

// mostServices is how many services an event lists.
const mostServices = 10

// OfStop returns the event of an operator who stopped some services.
func OfStop(author, project string, services []string) *tugv1.Event {
	message := "stopped " + english.List(services, mostServices)
	return &tugv1.Event{Kind: tugv1.EventKind_EVENT_KIND_STOP, Author: author, Project: project, Message: message}
}

// OfStart returns the event of an operator who started some stopped services.
func OfStart(author, project string, services []string) *tugv1.Event {
	message := "started " + english.List(services, mostServices)
	return &tugv1.Event{Kind: tugv1.EventKind_EVENT_KIND_START, Author: author, Project: project, Message: message}
}

// OfPreview describes how an operator has changed whether a project is a preview. A renewal is no event.
func OfPreview(author string, was, now *tugv1.ProjectState) []*tugv1.Event {
	message := "made the project a preview"
	if (was.Preview == nil) == (now.Preview == nil) {
		return nil
	} else if now.Preview == nil {
		message = "made the preview permanent"
	}
	return []*tugv1.Event{{Kind: tugv1.EventKind_EVENT_KIND_PREVIEW, Author: author, Project: now.Name, Message: message}}
}

// OfExpiry returns the event of a preview that removes itself.
func OfExpiry(project string) *tugv1.Event {
	const message = "the preview's time is up, so it is removed with its volumes and secrets"
	return &tugv1.Event{Kind: tugv1.EventKind_EVENT_KIND_REMOVE, Project: project, Message: message}
}
