package validate

import (
	"fmt"
	"strings"
)

const (
	maxName     = 63
	maxHostName = 253
	dnsLabel    = `[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?`
)

// A grammar is what one kind of name may look like. None admits white space,
// and those of names that become paths or etcd keys admit no slash and no "..".
type grammar struct {
	kind    string
	max     int
	pattern pattern
	fix     string
}

var (
	projectName = grammar{"project name", maxName, matching(`^[a-z0-9][a-z0-9_-]*$`),
		`use lower-case letters, digits, "-" and "_", starting with a letter or digit`}
	credentialName = grammar{"credential name", maxName, matching(`^[a-z0-9][a-z0-9_.@-]*$`),
		`use lower-case letters, digits, "-", "_", "." and "@", starting with a letter or digit`}
	contextName  = grammar{"context name", maxName, credentialName.pattern, credentialName.fix}
	receiverName = grammar{"receiver name", maxName, projectName.pattern, projectName.fix}
	nodeName     = grammar{"node name", maxName, matching(`^` + dnsLabel + `(\.` + dnsLabel + `)*$`),
		`use lower-case letters and digits, with "-" or "." between them`}
	nodeLabel = grammar{"label", 128, matching(`^[A-Za-z0-9][\w./-]*(=[\w./:@+-]+)?$`),
		`write NAME or NAME=VALUE in letters, digits, "-", "_", "." and "/"`}
	serviceName = grammar{"service name", maxName, matching(`^\w[\w-]*(\.[\w-]+)*$`),
		`use letters, digits and "_", with "-" or "." between them`}
	volumeName = grammar{"volume name", 255, matching(`^[A-Za-z0-9][\w.-]+$`),
		`use two or more letters, digits, "-", "_" and ".", starting with a letter or digit`}
	slotVolumeName = grammar{"volume name", maxName, matching(`^\w[\w.-]*$`),
		`use letters, digits, "-", "_" and "."`}
	// It leaves space for a service's and a project's name before it.
	ingressDomain = grammar{"domain", maxHostName - 2*(maxName+1),
		matching(`^(` + dnsLabel + `\.)*[a-z]([a-z0-9-]{0,61}[a-z0-9])?$`),
		`write a name such as apps.example.com, with no wildcard, scheme or port`}
	fileKey = grammar{"key", 128, matching(`^[\w.-]+$`),
		`use letters, digits, "-", "_" and "."`}
	hostName = grammar{"host name", maxHostName, matching(`^\w[\w-]*(\.[\w-]+)*\.?$`),
		`use letters, digits, "-" and "_", with "." between the parts`}
	routeHost = grammar{"host", maxHostName, matching(`^(\*|` + dnsLabel + `)(\.` + dnsLabel + `)+$`),
		`write a lower-case name of two or more parts, such as app.example.com, with no scheme, port or path`}
	networkName = grammar{"network name", 255, matching(`^\w[\w.-]*$`),
		`use letters, digits, "-", "_" and "."`}
	containerName = grammar{"container name", maxHostName, matching(`^[A-Za-z0-9][\w.-]+$`),
		`use two or more letters, digits, "-", "_" and ".", starting with a letter or digit`}
	interfaceName = grammar{"interface name", 15, matching(`^\w[\w.-]*$`),
		`write a name such as eth1`}
	resolverOption = grammar{"resolver option", 64, matching(`^[\w:.-]+$`),
		`write one such as ndots:1`}
	platformName = grammar{"platform", 64, matching(`^[\w-]+(/[\w.-]+){0,2}$`),
		`write one such as linux/amd64`}
	cpuSet = grammar{"set of CPUs", 1024, matching(`^\d+(-\d+)?(,\d+(-\d+)?)*$`),
		`write one such as 0-3 or 0,2`}
	sysctlName = grammar{"kernel parameter", 255, matching(`^\w+([./][\w-]+)+$`),
		`write a name such as net.core.somaxconn`}
	driverName = grammar{"driver", 255, matching(`^[A-Za-z0-9][\w./:@-]*$`),
		`write the name of a Docker driver or plugin`}
)

func (g grammar) check(name string) error {
	switch {
	case name == "":
		return fmt.Errorf("the %s is empty; %s", g.kind, g.fix)
	case len(name) > g.max:
		return fmt.Errorf("the %s %.40q... is too long; use at most %d characters", g.kind, name, g.max)
	case !g.pattern.MatchString(name):
		return fmt.Errorf("%q is not a valid %s; %s", name, g.kind, g.fix)
	}
	return nil
}

// ProjectName checks the name of a project.
func ProjectName(name string) error { return projectName.check(name) }

// ProjectPattern checks a project's name, or a pattern as model.MatchesProject takes it.
func ProjectPattern(pattern string) error {
	prefix, open := strings.CutSuffix(pattern, "*")
	if strings.Contains(prefix, "*") || open && (prefix == "" || strings.HasSuffix(prefix, "_")) {
		return fmt.Errorf(`%.70q is no pattern of projects; write the start of their names and then one "*", `+
			`not after a "_", as in shop-pr-*`, pattern)
	}
	return ProjectName(prefix)
}

// CredentialName checks the name of a credential.
func CredentialName(name string) error { return credentialName.check(name) }

// ContextName checks the name under which tugctl keeps a credential.
func ContextName(name string) error { return contextName.check(name) }

// ServiceName checks the name of a service.
func ServiceName(name string) error { return serviceName.check(name) }

// RouteHost checks a host that the ingress is to serve.
func RouteHost(host string) error {
	if _, isAddress := parseAddress(host); isAddress {
		return fmt.Errorf("%q is an IP address; use a name", host)
	}
	return routeHost.check(host)
}

// NodeName checks the name of a node: a lower-case DNS name, dots allowed.
func NodeName(name string) error { return nodeName.check(name) }

// Label checks a node's label, such as "ssd" or "zone=a".
func Label(label string) error { return nodeLabel.check(label) }

// IngressDomain checks the domain under which hosts are generated.
func IngressDomain(domain string) error { return ingressDomain.check(domain) }

// set checks a list of names in which order means nothing.
func (s scope) set(g grammar, names []string) {
	seen := make(map[string]bool, len(names))
	for _, name := range names {
		s.check(g.check(name))
		if seen[name] {
			s.failf("%q is listed twice; remove one", name)
		}
		seen[name] = true
	}
}

// ordered checks that items are in strictly ascending order of key.
func ordered[T any](s scope, items []T, key func(T) string) {
	for i := 1; i < len(items); i++ {
		before, this := key(items[i-1]), key(items[i])
		switch strings.Compare(before, this) {
		case 0:
			s.failf("%q is listed twice; remove one", this)
		case 1:
			s.failf("%q comes after %q; sort the list", this, before)
		}
	}
}
