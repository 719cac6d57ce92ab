package compose

import (
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/english"
	"github.com/tugctl/tug/internal/manifest/traefik"
	"github.com/tugctl/tug/internal/validate"
)

var (
	traefikImage = regexp.MustCompile(`(^|/)traefik(:[^/]*)?(@.*)?$`)
	traefikFlag  = regexp.MustCompile(`(?i)^--(providers\.(docker|swarm|file)|entrypoints\.)`)
	// proxyNetwork matches the usual names of the network that Traefik shares with apps.
	proxyNetwork = regexp.MustCompile(`(?i)traefik|^(reverse[-_]?)?proxy([-_]?net(work)?)?$|^web$`)
	// bareHash matches a password's hash whose $ signs were not doubled.
	bareHash = regexp.MustCompile(`:\$(apr1|1|2[abxy])\$`)
)

// traefikLabels is what x-tug.traefik makes of a project.
type traefikLabels struct {
	// choice is the key itself.
	choice value
	isOn   bool
	routes map[string][]*tugv1.Route
	// guessed holds the services whose port nothing in the file tells.
	guessed map[string]bool
	// proxy is the project's own Traefik service, which is left out.
	proxy string
}

// A labelled service is what Traefik's labels need of one.
type labelled struct {
	traefik.Container
	config *types.ServiceConfig
}

// readTraefik translates the labels, and takes Traefik's own service out of services. It needs to see those that
// no profile enables, since one of them may hold a guard.
func (c *converter) readTraefik(services mapping) {
	choice := c.traefik.choice
	if c.traefik.isOn = choice.boolean(); !c.traefik.isOn {
		if !choice.isSet() && c.hasTraefikLabels(services) {
			choice.noticef("not set, so Traefik's labels make no routes; set it to true to have the ingress serve them, or to false")
		}
		return
	}
	c.forgetHashVariables()
	project := traefik.Project{Name: c.project.Name}
	var all []labelled
	for name, v := range (value{place{report: c.report}, services}).entries("") {
		s := c.labelled(v, name)
		all, project.Containers = append(all, s), append(project.Containers, s.Container)
	}
	proxy := c.findProxy(all)
	project.Mounts = c.proxyMounts(proxy)
	if proxy != nil {
		project.Proxy, c.traefik.proxy = c.describeProxy(proxy), proxy.Name
		delete(services, proxy.Name)
	}
	result := traefik.Translate(project)
	c.applyTraefik(result)
	c.noteTraefik(proxy, len(services), len(result.Routes) > 0 || c.hasTraefikLabels(services))
	c.ownProxyNetworks(result.Networks, proxy, all)
}

func (c *converter) hasTraefikLabels(services mapping) bool {
	for name, service := range services {
		m, _ := service.(mapping)
		if _, isDisabled := c.profilesOf(name, m); isDisabled {
			continue
		}
		deploy, _ := m["deploy"].(mapping)
		for _, raw := range []any{m["labels"], deploy["labels"]} {
			var labels types.Labels
			// What is malformed is reported with the service's other keys.
			_ = labels.DecodeMapstructure(raw)
			for label := range labels {
				if traefik.IsLabel(label) && label != traefik.EnableLabel {
					return true
				}
			}
		}
	}
	return false
}

// forgetHashVariables keeps the pieces of a hash, which interpolation took for variables, out of all messages.
func (c *converter) forgetHashVariables() {
	for text, readings := range c.src.usage.readings {
		if bareHash.MatchString(text) {
			c.report.unset = slices.DeleteFunc(c.report.unset, func(name string) bool {
				return slices.Contains(readings, reading{name: name})
			})
			delete(c.src.usage.readings, text)
		}
	}
}

func (c *converter) labelled(v value, name string) labelled {
	m, _ := v.raw.(mapping)
	_, isDisabled := c.profilesOf(name, m)
	p := v.place
	if isDisabled {
		p.report = &report{}
	}
	// A key that cannot be read is reported where the service is converted, so only the labels are reported here.
	config := decodeKeys(place{report: &report{}}, m, "image", "command", "entrypoint", "environment", "env_file",
		"ports", "expose", "networks", "network_mode", "volumes", "secrets", "configs")
	config.Name = name
	if m["build"] != nil {
		config.Build = &types.BuildConfig{}
	}
	own := decodeKeys(p, m, "labels", "label_file")
	own.Labels = c.src.secrets.removeEntries(p.at("labels"), own.Labels)
	labels := c.src.labels(p, own)
	if deploy, _ := m["deploy"].(mapping); deploy["labels"] != nil {
		at := p.at("deploy.labels")
		for label, text := range c.src.secrets.removeEntries(at, decodeKeys(p.at("deploy"), deploy, "labels").Labels) {
			if other, ok := labels[label]; ok && other != text && traefik.IsLabel(label) {
				at.at(label).failf("it differs from the same label under labels; remove one")
			}
			labels[label] = text
		}
	}
	s := labelled{traefik.Container{Name: name, Labels: labels, Absent: isDisabled}, config}
	known := &tugv1.Service{Ports: singlePorts(place{report: &report{}}, config.Ports), Container: &tugv1.ContainerSpec{Expose: exposed(config.Expose)}}
	s.Published = known.Ports
	if ports := tcpPorts(known); len(ports) > 0 {
		s.Port = ports[0][0]
	}
	return s
}

// decodeKeys decodes some keys of a service, and changes none.
func decodeKeys(p place, m mapping, keys ...string) *types.ServiceConfig {
	some := mapping{}
	for _, key := range keys {
		if m[key] != nil {
			some[key] = m[key]
		}
	}
	return decode[types.ServiceConfig](p, "services", some)
}

// findProxy returns the service that runs Traefik, or nil. One that is enabled wins over those that are not.
func (c *converter) findProxy(all []labelled) *labelled {
	proxies := slices.DeleteFunc(slices.Clone(all), func(s labelled) bool {
		isBuilt := s.config.Build != nil && s.Name == "traefik"
		return !isBuilt && !traefikImage.MatchString(s.config.Image) && !slices.ContainsFunc(s.config.Command, traefikFlag.MatchString)
	})
	if enabled := slices.DeleteFunc(slices.Clone(proxies), func(s labelled) bool { return s.Absent }); len(enabled) > 0 {
		proxies = enabled
	}
	if len(proxies) == 0 {
		return nil
	}
	if len(proxies) > 1 {
		c.traefik.choice.failf("both %s and %s run Traefik, and one may be private; remove one, with the labels that are meant for it",
			proxies[0].Name, proxies[1].Name)
	}
	return &proxies[0]
}

func (c *converter) describeProxy(s *labelled) *traefik.Proxy {
	p := place{report: c.report, owner: s.Name}
	return &traefik.Proxy{
		Name:        s.Name,
		Args:        slices.Concat(s.config.Entrypoint, s.config.Command),
		Env:         c.src.environment(p, s.config).vars,
		Ports:       singlePorts(p.at("ports"), s.config.Ports),
		HostNetwork: s.config.NetworkMode == "host",
	}
}

// proxyMounts returns what Traefik has mounted. Any secret of the project counts as mounted in its usual place.
func (c *converter) proxyMounts(proxy *labelled) map[string]traefik.Mount {
	mounts := map[string]traefik.Mount{}
	add := func(kind fileKind, ref types.FileReferenceConfig) {
		var m traefik.Mount
		if f := c.files.bySource[kind.source(ref.Source)]; f != nil && c.src.secrets.find(f.content) == "" {
			m.Local, m.Content = f.path, f.content
		}
		if kind.name == secretKind.name {
			m.Secret = ref.Source
		}
		mounts[kind.target(ref)] = m
	}
	for source := range c.files.bySource {
		if name, ok := strings.CutPrefix(source, secretKind.source("")); ok {
			add(secretKind, types.FileReferenceConfig{Source: name})
		}
	}
	if proxy == nil {
		return mounts
	}
	for _, ref := range proxy.config.Configs {
		add(configKind, types.FileReferenceConfig(ref))
	}
	for _, ref := range proxy.config.Secrets {
		add(secretKind, types.FileReferenceConfig(ref))
	}
	for _, v := range proxy.config.Volumes {
		var m traefik.Mount
		if source, isLocal := unmark(v.Source); isLocal && v.Type == types.VolumeTypeBind && !strings.HasPrefix(source, "~") {
			m.Local = within(c.src.projectDir(), source)
		}
		mounts[path.Clean(v.Target)] = m
	}
	return mounts
}

func (c *converter) applyTraefik(result traefik.Result) {
	at := func(m traefik.Message) place { return place{c.report, m.Container, m.Label} }
	for _, m := range result.Refusals {
		at(m).failf("%s", m.Text)
	}
	for _, m := range result.Notes {
		at(m).noticef("%s", m.Text)
	}
	if len(result.Refusals) > 0 {
		return
	}
	c.traefik.routes, c.traefik.guessed = result.Routes, result.Guessed
	for name, text := range result.Secrets {
		source := secretKind.source(name)
		if f := c.files.bySource[source]; f != nil {
			f.failf("the users of a basicAuth label get this name; rename the secret")
		}
		c.files.bySource[source] = &file{place: c.traefik.choice.place, kind: secretKind, name: name, content: text, hasContent: true}
	}
}

// noteTraefik says what becomes of Traefik itself.
func (c *converter) noteTraefik(proxy *labelled, others int, hasLabels bool) {
	switch {
	case proxy == nil:
		c.traefik.choice.noticef("Traefik is not in this project, so any middleware that its own configuration adds " +
			"to every router is not known here; add those to the labels. If it runs on an ingress node, stop it, to free ports 80 and 443")
	case others == 0:
		c.traefik.choice.failf("%s is the only service, and the ingress takes its place; deploy the apps' projects with this key instead", proxy.Name)
	case !proxy.Absent && !hasLabels:
		c.traefik.choice.failf("no label makes a route, so nothing would take the place of %s; "+
			"write the routes in x-tug.ingress, and remove that service and this key", proxy.Name)
	case !proxy.Absent:
		c.report.notice(proxy.Name + ": left out, with its dashboard, since the ingress takes its place on ports 80 and 443 " +
			"and gets its own certificates; its volumes and files are not touched, and you can remove it from the file")
	}
}

// ownProxyNetworks makes the external networks that were there for Traefik the project's own. Its services still
// reach each other on them, and the ingress needs none.
func (c *converter) ownProxyNetworks(named []string, proxy *labelled, all []labelled) {
	named = slices.DeleteFunc(named, func(name string) bool { return name == "" })
	for _, key := range slices.Sorted(maps.Keys(c.networks.declared)) {
		n := c.networks.declared[key]
		joins := func(s labelled) bool {
			_, listed := s.config.Networks[key]
			return listed || key == "default" && len(s.config.Networks) == 0
		}
		isForProxy := slices.Contains(named, n.Name) || slices.Contains(named, key)
		if len(named) == 0 && proxy != nil {
			isForProxy = joins(*proxy)
		} else if len(named) == 0 {
			isForProxy = proxyNetwork.MatchString(n.Name) || proxyNetwork.MatchString(key)
		}
		if !n.External || !isForProxy || validate.IsBuiltInNetwork(n.Name) {
			continue
		}
		c.networks.declared[key] = &tugv1.Network{Name: c.networks.networkName(key), Key: key}
		var members []string
		for _, s := range all {
			if joins(s) && !s.Absent && s.Name != c.traefik.proxy {
				members = append(members, s.Name)
			}
		}
		if len(members) > 0 {
			place{c.report, "network " + key, "external"}.noticef("ignored, since it is Traefik's network and the ingress needs none; "+
				"through it, only this project can be reached from %s", english.List(members, namesPerNotice))
		}
	}
}

// dropDeployLabels keeps deploy.labels from being reported as ignored.
func (t traefikLabels) dropDeployLabels(service mapping) {
	if deploy, ok := service["deploy"].(mapping); ok && t.isOn {
		delete(deploy, "labels")
	}
}

// route gives a service the routes of its labels. The container loses the labels, so that a change to them
// restarts nothing, no hash shows in them, and a Traefik that still runs leaves it alone.
func (t traefikLabels) route(p place, service *tugv1.Service) {
	if !t.isOn {
		return
	}
	labels := service.Container.Labels
	before := len(labels)
	if maps.DeleteFunc(labels, func(name, _ string) bool { return traefik.IsLabel(name) }); len(labels) < before {
		labels[traefik.EnableLabel] = "false"
	}
	service.Routes = append(service.Routes, t.routes[service.Name]...)
	sortRoutes(service.Routes)
	if t.guessed[service.Name] && len(t.routes[service.Name]) > 0 {
		checkGuessedPort(p.at("labels"), service)
	}
}

// checkGuessedPort sees to it that a wrong guess fails the deploy. Any other health check, as an image may have, would pass.
func checkGuessedPort(p place, service *tugv1.Service) {
	if service.Health == nil && service.Container.Healthcheck == nil {
		service.Health = health(value{p, mapping{"port": traefik.DefaultPort}}, newPortGuide(service))
	}
	if service.Health.GetPort() != traefik.DefaultPort {
		p.failf("no label names a port, and its own health check would not show a wrong guess; set %s", traefik.PortLabel)
		return
	}
	p.noticef("no label names a port, so its routes lead to port %d, and it is ready once that answers; for another, set %s",
		traefik.DefaultPort, traefik.PortLabel)
}
