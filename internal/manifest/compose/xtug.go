package compose

import (
	"cmp"
	"strconv"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

const (
	defaultHTTPPort       = 80
	defaultHealthInterval = 2 * time.Second
	defaultHealthTimeout  = 2 * time.Second
	defaultHealthRetries  = 10
)

// projectExtension returns the kinds that the file gives its paths, by name.
func (c *converter) projectExtension(v value) map[string]tugv1.PathKind {
	f := v.fields("backup", "network", "paths", "preview", "rollback", "traefik")
	c.traefik.choice = f["traefik"]
	c.project.NetworkMode = cmp.Or(choice(f["network"], map[string]tugv1.NetworkMode{
		"published": tugv1.NetworkMode_NETWORK_MODE_PUBLISHED,
		"overlay":   tugv1.NetworkMode_NETWORK_MODE_OVERLAY,
	}), tugv1.NetworkMode_NETWORK_MODE_OVERLAY)
	c.project.AutoRollback = choice(f["rollback"], map[string]bool{"manual": false, "auto": true})
	c.manualRollback = f["rollback"].raw == "manual"
	c.project.Backup = backupPolicy(f["backup"], onProject)
	c.project.Preview = previewPolicy(f["preview"])
	return c.paths.declaredKinds(f["paths"])
}

// previewPolicy is nil unless it asks for something.
func previewPolicy(v value) *tugv1.PreviewPolicy {
	f := v.fields("backups", "schedules")
	policy := &tugv1.PreviewPolicy{Backups: f["backups"].boolean(), Schedules: f["schedules"].boolean()}
	if !policy.Backups && !policy.Schedules {
		return nil
	}
	return policy
}

func volumeExtension(v value, volume *tugv1.Volume) {
	f := v.fields("backup", "per_node", "persistent", "placement", "shared", "type")
	volume.Nodes = f["placement"].fields("nodes")["nodes"].set()
	volume.Shared, volume.PerNode = f["shared"].boolean(), f["per_node"].boolean()
	volume.Backup = backupPolicy(f["backup"], onVolume)
	// These two can only say what holds for every volume.
	choice(f["type"], map[string]struct{}{"local": {}})
	if persistent := f["persistent"]; persistent.isSet() && !persistent.boolean() {
		persistent.ignored("every volume lasts until it is removed")
	}
}

// serviceExtension needs the service's container and its single ports. It
// reports whether the file chooses a rollout strategy.
func serviceExtension(v value, service *tugv1.Service) (hasStrategy bool) {
	f := v.fields("backup", "global", "health", "ingress", "per_node", "placement", "replicas", "rollout")
	service.Placement = placement(f)
	ports := newPortGuide(service)
	if f["health"].raw != nil {
		service.Health = health(f["health"], ports)
	}
	service.Routes = routes(f["ingress"], ports)
	service.Rollout, hasStrategy = rollout(f["rollout"])
	service.Backup = backupPolicy(f["backup"], onService)
	return hasStrategy
}

func rollout(v value) (r *tugv1.Rollout, hasStrategy bool) {
	f := v.fields("drain", "parallelism", "strategy")
	return unlessEmpty(&tugv1.Rollout{
		Rolling: choice(f["strategy"], map[string]bool{"recreate": false, "rolling": true}),
		Drain:   f["drain"].duration(),
		// Zero is refused, since to Swarm it means all at once, and to the model one.
		Parallelism: scalar(f["parallelism"], "a whole number, 1 or more", func(s string) (uint32, bool) {
			n, err := strconv.ParseUint(s, 10, 32)
			return uint32(n), err == nil && n > 0
		}),
	}), f["strategy"].isSet()
}

func placement(service map[string]value) *tugv1.Placement {
	f := service["placement"].fields("global", "labels", "nodes")
	outer, inner := service["global"].boolean(), f["global"].boolean()
	if service["global"].isSet() && f["global"].isSet() && outer != inner {
		service["global"].failf("differs from placement.global; remove one")
	}
	p := &tugv1.Placement{
		Nodes:   f["nodes"].set(),
		Labels:  f["labels"].set(),
		Global:  outer || inner,
		PerNode: service["per_node"].boolean(),
	}
	if replicas := service["replicas"]; replicas.isSet() {
		p.Replicas = new(replicas.number())
	}
	return unlessEmpty(p)
}

func health(v value, ports portGuide) *tugv1.Health {
	f := v.fields("expect", "host", "interval", "path", "port", "retries", "start_period", "timeout", "type")
	h := &tugv1.Health{
		Type: choice(f["type"], map[string]tugv1.HealthType{
			"docker": tugv1.HealthType_HEALTH_TYPE_DOCKER,
			"tcp":    tugv1.HealthType_HEALTH_TYPE_TCP,
			"http":   tugv1.HealthType_HEALTH_TYPE_HTTP,
		}),
		Port:        f["port"].number(),
		Path:        f["path"].text(),
		Host:        f["host"].text(),
		Interval:    cmp.Or(f["interval"].duration(), durationpb.New(defaultHealthInterval)),
		Timeout:     cmp.Or(f["timeout"].duration(), durationpb.New(defaultHealthTimeout)),
		Retries:     defaultHealthRetries,
		StartPeriod: f["start_period"].duration(),
	}
	if f["retries"].isSet() {
		h.Retries = f["retries"].number()
	}
	for _, code := range f["expect"].items() {
		h.Expect = append(h.Expect, code.number())
	}
	h.Expect = sortedSet(h.Expect)

	switch {
	case f["type"].isSet():
	case h.Path != "" || h.Host != "" || len(h.Expect) > 0:
		h.Type = tugv1.HealthType_HEALTH_TYPE_HTTP
	case f["port"].isSet():
		h.Type = tugv1.HealthType_HEALTH_TYPE_TCP
	}
	if h.Type == tugv1.HealthType_HEALTH_TYPE_HTTP {
		h.Path = cmp.Or(h.Path, "/")
	}
	switch {
	case f["port"].isSet():
	case h.Type == tugv1.HealthType_HEALTH_TYPE_HTTP:
		h.Port = defaultHTTPPort
	case h.Type == tugv1.HealthType_HEALTH_TYPE_TCP:
		h.Port = ports.only(f["port"].place)
	}
	return h
}
