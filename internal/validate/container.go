package validate

import (
	_ "crypto/sha256" // An image digest parses only if its hash is linked.
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/distribution/reference"
	"google.golang.org/protobuf/types/known/durationpb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Bounds that Docker or the kernel would enforce only once the old container is gone.
const (
	minMemory        = 6 << 20
	minNanoCPUs      = 10_000_000
	maxContainerHost = 64
)

func checkContainer(s scope, c *tugv1.ContainerSpec, all index) {
	if c.GetImage() == "" {
		s.at("image").failf("not set; name the image to run")
	} else if _, err := reference.ParseAnyReference(c.GetImage()); err != nil {
		s.at("image").failf("%q is not an image reference; write [REGISTRY/]NAME[:TAG][@DIGEST], with NAME in lower case", c.GetImage())
	}
	for _, key := range slices.Sorted(maps.Keys(c.GetEnvironment())) {
		if name, _, found := strings.Cut(key, "="); found {
			s.at("environment").at(name).failf(`the name contains "="; write NAME: VALUE, or a list of NAME=VALUE`)
		}
	}
	checkExpose(s.at("expose"), c.GetExpose())
	checkMounts(s, c, all)
	checkHealthcheck(s.at("healthcheck"), c.GetHealthcheck())
	if c.GetMaxRestarts() > 0 && c.GetRestart() != tugv1.RestartPolicy_RESTART_POLICY_ON_FAILURE {
		s.at("restart").failf(`only "on-failure" takes a number of restarts; remove the number`)
	}
	checkLabels(s.at("labels"), c.GetLabels())
	checkNames(s, c, all)
	checkResources(s, c)
	if dir := c.GetWorkingDir(); dir != "" && !path.IsAbs(dir) {
		s.at("working_dir").failf(`%q is not an absolute path; start it with "/"`, dir)
	}
	s.at("cap_add").set(capability, c.GetCapAdd())
	s.at("cap_drop").set(capability, c.GetCapDrop())
	if driver := c.GetLogging().GetDriver(); driver != "" {
		s.at("logging.driver").check(driverName.check(driver))
	}
	if c.GetStopSignal() != "" {
		s.at("stop_signal").check(signal.check(c.GetStopSignal()))
	}
}

func checkLabels(s scope, labels map[string]string) {
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		if strings.HasPrefix(key, "tug.") {
			s.failf(`%q starts with "tug.", which is reserved for Tug; rename it`, key)
		}
	}
}

// checkNames checks all that ends up in a hosts file or in Docker's DNS.
func checkNames(s scope, c *tugv1.ContainerSpec, all index) {
	if c.GetHostname() != "" {
		own := hostName
		own.max = maxContainerHost
		s.at("hostname").check(own.check(c.GetHostname()))
	}
	for _, entry := range c.GetExtraHosts() {
		s.at("extra_hosts").check(hostName.check(entry.GetName()))
		if _, ok := parseAddress(entry.GetAddress()); !ok && entry.GetAddress() != "host-gateway" {
			s.at("extra_hosts").failf("%q is not an IP address; write one, or host-gateway", entry.GetAddress())
		}
	}

	s = s.at("networks")
	if len(c.GetNetworks()) == 0 {
		s.failf("the service joins none; attach it to the project's network")
	}
	joined := map[string]bool{}
	for _, a := range c.GetNetworks() {
		if name := a.GetNetwork(); all.networks[name] == nil {
			s.failf("%q is not declared; add it to the project's networks", name)
		} else if joined[name] {
			s.failf("%q is listed twice; remove one", name)
		}
		joined[a.GetNetwork()] = true
		s.at("aliases").set(serviceName, a.GetAliases())
	}
}

func checkHealthcheck(s scope, h *tugv1.Healthcheck) {
	if test := h.GetTest(); len(test) > 0 {
		switch kind := test[0]; {
		case kind == "NONE":
		case kind != "CMD" && kind != "CMD-SHELL":
			s.at("test").failf("the list has no kind; start it with CMD, CMD-SHELL or NONE")
		case len(test) == 1:
			s.at("test").failf("the command is missing; add it after %s", kind)
		}
	}
	s.at("interval").zeroOrMilliseconds(h.GetInterval())
	s.at("timeout").zeroOrMilliseconds(h.GetTimeout())
	s.at("start_period").zeroOrMilliseconds(h.GetStartPeriod())
	s.at("start_interval").zeroOrMilliseconds(h.GetStartInterval())
}

func (s scope) zeroOrMilliseconds(duration *durationpb.Duration) {
	if d := duration.AsDuration(); d > 0 && d < time.Millisecond {
		s.failf("%v is too short; use 1ms or more", d)
	}
}

func checkResources(s scope, c *tugv1.ContainerSpec) {
	r := c.GetResources()
	memory := func(key string, bytes int64) {
		if bytes != 0 && bytes < minMemory {
			s.at(key).failf("%d bytes is less than Docker allows; use 6m or more", bytes)
		}
	}
	memory("mem_limit", r.GetMemoryLimit())
	memory("mem_reservation", r.GetMemoryReservation())
	if r.GetMemoryLimit() > 0 && r.GetMemoryReservation() > r.GetMemoryLimit() {
		s.at("mem_reservation").failf("is above mem_limit; lower it")
	}
	if cpus := r.GetNanoCpus(); cpus != 0 && cpus < minNanoCPUs {
		s.at("cpus").failf("%g is less than Docker allows; use 0.01 or more", float64(cpus)/1e9)
	}
	if r.GetPidsLimit() < -1 {
		s.at("pids_limit").failf("%d is negative; use -1 for no limit", r.GetPidsLimit())
	}
	if c.GetShmSize() < 0 {
		s.at("shm_size").failf("is negative; write a size such as 64m")
	}

	s = s.at("ulimits")
	ordered(s, c.GetUlimits(), (*tugv1.Ulimit).GetName)
	for _, u := range c.GetUlimits() {
		s.check(ulimitName.check(u.GetName()))
		switch soft, hard := u.GetSoft(), u.GetHard(); {
		case soft < -1 || hard < -1:
			s.at(u.GetName()).failf("is negative; use -1 for no limit")
		case hard != -1 && (soft == -1 || soft > hard):
			s.at(u.GetName()).failf("the soft limit is above the hard one; lower it")
		}
	}
}
