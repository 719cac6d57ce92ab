package variables

import (
	"slices"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// Superseded returns, in order, the stored secrets for which target has a value of its own that is not known to be
// today's. A release holds its variables already filled in, so today's value cannot be put in their place.
// later are the projects of the releases since, which show where each secret stands now. running may be nil.
func Superseded(target, running *tugv1.Project, later []*tugv1.Project, stored Stored) []string {
	c := comparison{stored: stored, same: map[string]bool{}}
	for _, old := range target.Services {
		c.byName(old, model.Service(running, old.Name))
		for _, project := range later {
			if now := model.Service(project, old.Name); now != nil {
				c.texts(old.Container, now.Container)
				c.mounts(old.Container, now.Container)
				c.routes(target, project, old, now)
			}
		}
	}
	for _, name := range unusedNamesakes(target, stored) {
		if !c.same[name] {
			c.differs(name)
		}
	}
	return sortedSet(c.different)
}

// A comparison sorts the stored secrets by whether an old release's own values equal them.
type comparison struct {
	stored    Stored
	same      map[string]bool
	different []string
}

func (c *comparison) differs(name string) {
	if c.stored[name] != nil {
		c.different = append(c.different, name)
	}
}

// byName looks at the keys and files that are named like a secret. The Compose file may mean them to differ
// from it, so only one that the rollback would change counts.
func (c *comparison) byName(old, running *tugv1.Service) {
	for name, value := range old.Container.Environment {
		switch secret := c.stored[name]; {
		case secret == nil || value == "" || model.HasReference(value):
		case value == string(secret.Value):
			c.same[name] = true
		case value != running.GetContainer().GetEnvironment()[name]:
			c.differs(name)
		}
	}
	for _, m := range old.Container.Mounts {
		name, ok := strings.CutPrefix(m.Source, "secret:")
		if ok && m.Tree != mountAt(running.GetContainer(), m.Target).GetTree() {
			c.differs(name)
		}
	}
}

func (c *comparison) texts(old, now *tugv1.ContainerSpec) {
	for name, value := range now.Environment {
		c.text(old.Environment[name], value)
	}
	line := func(words []string) string { return strings.Join(words, " ") }
	c.text(line(old.Command.GetValues()), line(now.Command.GetValues()))
	c.text(line(old.Entrypoint.GetValues()), line(now.Entrypoint.GetValues()))
	c.text(line(old.Healthcheck.GetTest()), line(now.Healthcheck.GetTest()))
}

// edge marks the two ends of a text, so that a value is not mistaken for a longer one that holds it.
const edge = "\x01"

// text finds each of now's secrets in old by the word that leads up to it, such as "--password " or "db://shop:".
func (c *comparison) text(old, now string) {
	if old == "" || !model.HasReference(now) {
		return
	}
	parts := model.SplitReferences(edge + now + edge)
	old = edge + old + edge
	filled := model.Expand(old, func(name string) string { return string(c.stored[name].GetValue()) })
	for i := 1; i < len(parts); i += 2 {
		before, name, after := parts[i-1], parts[i], parts[i+1]
		lead := before[strings.LastIndex(strings.TrimRight(before, " "), " ")+1:]
		_, rest, found := strings.Cut(old, lead)
		switch {
		case lead == "" || !found || model.SplitReferences(rest)[0] == "":
			// The old text has no such place, or a stored secret there.
		case strings.Contains(filled, lead+string(c.stored[name].GetValue())+after[:min(len(after), 1)]):
			c.same[name] = true
		default:
			c.differs(name)
		}
	}
}

func (c *comparison) mounts(old, now *tugv1.ContainerSpec) {
	for _, m := range now.Mounts {
		if m.Type == tugv1.MountType_MOUNT_TYPE_SECRET &&
			mountAt(old, m.Target).GetType() == tugv1.MountType_MOUNT_TYPE_SHIPPED {
			c.differs(m.Source)
		}
	}
}

// routes looks at the private keys and the password files.
func (c *comparison) routes(target, later *tugv1.Project, old, now *tugv1.Service) {
	htpasswd := func(r *tugv1.Route) string { return r.BasicAuth.GetSecret() }
	for _, secretOf := range []func(*tugv1.Route) string{(*tugv1.Route).GetKeySecret, htpasswd} {
		for _, route := range now.Routes {
			name := secretOf(route)
			if !model.Secret(later, name).GetStored() {
				continue
			}
			for _, was := range old.Routes {
				own := model.Secret(target, secretOf(was))
				if own == nil || own.Stored {
					continue
				}
				sharesHost := slices.ContainsFunc(was.Hosts, func(host string) bool { return slices.Contains(route.Hosts, host) })
				if sharesHost && !slices.Equal(own.Value, c.stored[name].GetValue()) {
					c.differs(name)
				}
			}
		}
	}
}
