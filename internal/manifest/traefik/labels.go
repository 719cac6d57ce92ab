package traefik

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/tugctl/tug/internal/manifest/yamlfile"
)

// EnableLabel says whether Traefik looks at a container.
const EnableLabel = "traefik.enable"

var (
	sectionKey = regexp.MustCompile(`^(http\.(?:routers|services|middlewares)|tls\.options)\.([^.@]+)\.(.+)$`)
	version1   = regexp.MustCompile(`^([^.]+\.)?(frontend\.|backend\.|(backend|port|protocol|weight)$)`)
	notWords   = regexp.MustCompile(`[^\pL\pN]+`)
)

// IsLabel reports whether a label is meant for Traefik, even if it misspells that name.
func IsLabel(name string) bool {
	first, rest, _ := strings.Cut(strings.ToLower(strings.Trim(name, ` "'`)), ".")
	return first == "traefik" && rest != "" || strings.HasPrefix(rest, "http.routers.") || strings.HasPrefix(rest, "http.middlewares.")
}

// labelsOf returns a container's labels, without "traefik.".
func labelsOf(r *reader, c *Container) settings {
	labels := settings{}
	for _, name := range slices.Sorted(maps.Keys(c.Labels)) {
		if !IsLabel(name) {
			continue
		}
		s := setting{c.Name, name, strings.TrimSpace(c.Labels[name])}
		if user, _, found := strings.Cut(name, ":"); found {
			// It is NAME: VALUE in one string, and the value may be a hash.
			r.refuse(setting{container: c.Name, name: user}, "in a list, write a label as NAME=VALUE")
			continue
		}
		key, ok := strings.CutPrefix(strings.ToLower(strings.TrimSpace(name)), "traefik.")
		if other := labels[key]; !ok {
			r.refuse(s, `Traefik would not read it; start it with "traefik."`)
		} else if other.isSet() && other.value != s.value {
			r.refuse(s, "it differs from %s, which is the same label to Traefik; remove one", other.name)
		} else {
			labels[key] = s
		}
	}
	return labels
}

// readLabels adds the sections that a container defines. It marks the container as absent if Traefik would not look at it.
func (t *translator) readLabels(c *Container) {
	var r reader
	labels := labelsOf(&r, c)
	if len(labels) == 0 && len(r.refusals) == 0 {
		return
	}
	var switches reader
	enabled := switches.boolean(labels["enable"], t.static.exposedByDefault)
	if !c.Absent {
		t.report(&switches)
		t.checkEnable(labels)
	}
	if !enabled || !t.static.selects(c.Labels) {
		if routers := labels.below(routerKind); len(routers) > 0 && !c.Absent && !t.isProxy(c) && (enabled || !labels["enable"].isSet()) {
			t.note(routers.first(), "no route is made, since %s's exposedByDefault or constraints leave this service out", t.Proxy.Name)
		}
		c.Absent = true
	}

	own := map[sectionID]*section{}
	for _, key := range labels.keys() {
		switch s := labels[key]; {
		case key == "docker.network" || key == "swarm.network":
			t.result.Networks = append(t.result.Networks, s.value)
		case key == "enable" || key == "docker.lbswarm" || key == "swarm.lbswarm" || key == "docker.allownonrunning":
		case version1.MatchString(key):
			r.refuse(s, "it is a label of Traefik v1; write it as in v2 or v3, or use x-tug.ingress")
		case !strings.Contains(key, "."):
			// Such labels are for constraints.
		default:
			addSetting(&r, own, section{sectionID{provider: dockerProvider}, c, nil}, key, s)
		}
	}
	t.addDefaultService(c, own)
	for id, s := range own {
		t.sections[id] = append(t.sections[id], s)
	}
	if c.Absent {
		return
	}
	t.report(&r)
	t.optsIn = t.optsIn || labels["enable"].isSet()
	if routers := labels.below(routerKind); len(routers) > 0 && !labels["enable"].isSet() {
		t.unswitched = append(t.unswitched, routers.first())
	}
	if labels["enable"].isSet() && len(labels.below(routerKind))+len(labels.below(middlewareKind)) == 0 && len(r.refusals) == 0 {
		t.withoutRouter = append(t.withoutRouter, labels["enable"])
	}
}

// checkExposure refuses the routers that a Traefik elsewhere may leave out, to judge by how the other containers opt in.
func (t *translator) checkExposure() {
	if t.Proxy != nil || !t.optsIn {
		return
	}
	for _, label := range t.unswitched {
		t.refuse(label, "other services set %s and this one does not, so it may be private; set that label to true or false", EnableLabel)
	}
}

func (t *translator) checkEnable(labels settings) {
	for _, key := range labels.keys() {
		if key != "enable" && yamlfile.Closest(key, []string{"enable"}) != "" {
			t.refuse(labels[key], "unknown label; did you mean %q?", EnableLabel)
		}
	}
}

// addSetting puts a setting into its section, which it makes like blank if need be.
func addSetting(r *reader, sections map[sectionID]*section, blank section, key string, s setting) {
	match := sectionKey.FindStringSubmatch(key)
	switch {
	case match != nil:
		blank.kind, blank.name, blank.settings = match[1], match[2], settings{}
		if sections[blank.sectionID] == nil {
			sections[blank.sectionID] = &blank
		}
		sections[blank.sectionID].settings[match[3]] = s
	case strings.HasPrefix(key, "tcp.") || strings.HasPrefix(key, "udp."):
		r.refuse(s, "the ingress serves only HTTP; remove it, and publish the port under ports")
	case strings.HasPrefix(key, "tls.stores.") || strings.HasPrefix(key, "tls.certificates") || strings.HasPrefix(key, "http.serverstransports."):
		// Certificates are Tug's to get, and a transport is refused where it is used.
	default:
		r.refuse(s, "unknown label; write traefik.http.routers.NAME.OPTION, or the same with services or middlewares")
	}
}

// addDefaultService gives a container that defines no service the one that Traefik would, under both names that
// this can have: Compose's, and Swarm's.
func (t *translator) addDefaultService(c *Container, own map[sectionID]*section) {
	var services []sectionID
	for id := range own {
		if id.kind == serviceKind {
			services = append(services, id)
		}
	}
	if len(services) == 0 {
		for _, name := range []string{t.Name + "-" + c.Name, c.Name + "-" + t.Name} {
			id := reference(serviceKind, strings.Trim(notWords.ReplaceAllString(name, "-"), "-"), dockerProvider)
			own[id], services = &section{id, c, settings{}}, []sectionID{id}
		}
	}
	for id, s := range own {
		if id.kind == routerKind && !s.settings["service"].isSet() && len(services) == 1 {
			s.settings["service"] = setting{c.Name, "traefik.http.routers." + id.name + ".service", services[0].name}
		}
	}
}

func (t *translator) isProxy(c *Container) bool {
	return t.Proxy != nil && c != nil && c.Name == t.Proxy.Name
}

// defined returns the definitions of a name that Traefik would see.
func (t *translator) defined(id sectionID) []*section {
	return slices.DeleteFunc(slices.Clone(t.sections[id]), (*section).isAbsent)
}

func (s *section) isAbsent() bool { return s.container != nil && s.container.Absent }
