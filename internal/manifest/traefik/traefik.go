// Package traefik turns the labels that Traefik v2 and v3 read into routes. It works out which router Traefik would
// give each request to, and what that router's middlewares would do. What a route cannot do, it refuses by the name
// of the label.
package traefik

import (
	"fmt"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Project is what Traefik would see of a project.
type Project struct {
	Name       string
	Containers []Container
	// Proxy is nil if Traefik runs outside the project.
	Proxy *Proxy
	// Mounts are where Traefik finds its files, by absolute path.
	Mounts map[string]Mount
}

// Container is a service of the project. Traefik means something else by a service.
type Container struct {
	Name   string
	Labels map[string]string
	// Port is the lowest TCP port that it is known to expose, or zero.
	Port uint32
	// Published are the ports that it publishes, one each.
	Published []*tugv1.Port
	// Absent means that it is not deployed, so Traefik would not see it.
	Absent bool
}

// Proxy is the project's own Traefik.
type Proxy struct {
	// Name is that of one of the project's containers.
	Name string
	// Args are its entrypoint and command.
	Args []string
	Env  map[string]string
	// Ports are those that it publishes, one each.
	Ports       []*tugv1.Port
	HostNetwork bool
}

// Result is a translation. With any refusal its routes may lack a guard, and must not be served.
type Result struct {
	// Routes are keyed by container. Each has one host, and they are in the order of host and path.
	Routes map[string][]*tugv1.Route
	// Secrets are the htpasswd files that the routes name and the project does not have yet.
	Secrets map[string]string
	// Guessed holds the containers whose routes may lead to DefaultPort for want of any known port.
	Guessed map[string]bool
	// Networks are those over which Traefik is told to reach containers.
	Networks        []string
	Refusals, Notes []Message
}

// Message is about one label, flag or key. It never quotes a password's hash.
type Message struct {
	// Container has the label. It is empty for the project as a whole.
	Container string
	Label     string
	Text      string
}

// A translator holds one project's configuration as Traefik would merge it.
type translator struct {
	Project
	result Result
	static static
	// sections are the definitions of each name. Several containers may define one.
	sections map[sectionID][]*section
	// middlewares are those that have been read, by name.
	middlewares map[sectionID]*middleware
	// withoutRouter are the traefik.enable labels of containers that would get only Traefik's default rule.
	withoutRouter []setting
	// unswitched has a router's label for each container that has no traefik.enable, and optsIn says that another has it on.
	unswitched []setting
	optsIn     bool
}

// Translate returns the routes that serve requests as Traefik would.
func Translate(p Project) Result {
	t := &translator{
		Project:     p,
		result:      Result{Routes: map[string][]*tugv1.Route{}, Secrets: map[string]string{}, Guessed: map[string]bool{}},
		sections:    map[sectionID][]*section{},
		middlewares: map[sectionID]*middleware{},
	}
	t.readStatic()
	t.readFileProvider()
	for _, c := range p.Containers {
		// Traefik's own labels count wherever its configuration does.
		c.Absent = c.Absent && !t.isProxy(&c)
		t.readLabels(&c)
	}
	t.checkExposure()
	t.addRoutes(t.routers())
	return t.result
}

// A setting is a label, a flag, or a key of one of Traefik's files.
type setting struct {
	container string
	// name is as the user wrote it.
	name  string
	value string
}

func (s setting) isSet() bool { return s.name != "" }

func (s setting) say(format string, args ...any) Message {
	return Message{s.container, s.name, fmt.Sprintf(format, args...)}
}

func (t *translator) refuse(s setting, format string, args ...any) {
	t.result.Refusals = append(t.result.Refusals, s.say(format, args...))
}

func (t *translator) note(s setting, format string, args ...any) {
	t.result.Notes = append(t.result.Notes, s.say(format, args...))
}
