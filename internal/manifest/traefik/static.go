package traefik

import (
	"errors"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
)

// static is the configuration that Traefik starts with.
type static struct {
	settings         settings
	entrypoints      map[string]entrypoint
	exposedByDefault bool
	constraints      []setting
}

// configPlaces are where Traefik looks for its file, in order.
var configPlaces = []string{"/etc/traefik/traefik", "/root/.config/traefik", "/traefik"}

func (t *translator) readStatic() {
	t.static = static{exposedByDefault: true, entrypoints: usualEntrypoints()}
	if t.Proxy == nil {
		return
	}
	s := t.staticSettings()
	if len(s) == 0 {
		return
	}
	t.static.settings = s
	var r reader
	providers := s.below("providers").groups()
	for _, name := range slices.Sorted(maps.Keys(providers)) {
		switch p := providers[name]; name {
		case "docker", "swarm":
			// With both providers, a container must suit both: nothing says which of them would see it.
			t.static.exposedByDefault = r.boolean(p["exposedbydefault"], true) && t.static.exposedByDefault
			t.result.Networks = append(t.result.Networks, p["network"].value)
			if c := p["constraints"]; c.value != "" {
				t.static.constraints = append(t.static.constraints, c)
				if _, err := satisfies(c.value, nil); err != nil {
					r.refuse(c, "%v", err)
				}
			}
		case "", fileProvider, "providersthrottleduration":
		default:
			if p[""].value != "false" {
				r.refuse(p.first(), "this provider may add guards, and cannot be read; move its routers to labels, and remove it")
			}
		}
	}
	t.static.entrypoints = t.readEntrypoints(&r, s.below("entrypoints").groups())
	t.report(&r)
}

func (s static) selects(labels map[string]string) bool {
	return !slices.ContainsFunc(s.constraints, func(c setting) bool {
		ok, err := satisfies(c.value, labels)
		return !ok && err == nil
	})
}

// staticSettings reads the first of three sources that Traefik has: a file, its flags, its environment.
func (t *translator) staticSettings() settings {
	flags := t.flags()
	whole := setting{container: t.Proxy.Name, name: "volumes"}
	service := "the service " + t.Proxy.Name
	var names []string
	named := flags["configfile"]
	if named.isSet() {
		names = append(names, named.value)
	}
	for _, place := range configPlaces {
		for _, suffix := range configSuffix {
			names = append(names, place+suffix)
		}
	}
	for _, name := range names {
		config, err := t.readConfig(name)
		_, isMounted := t.Mounts[name]
		switch {
		case err == nil:
			return config
		case name == named.value:
			t.refuseUnread(named, name, err, service)
			return nil
		case isMounted || !errors.Is(err, fs.ErrNotExist):
			t.refuseUnread(whole, name, err, service)
			return nil
		}
	}
	given := flags
	if len(flags) == 0 {
		given = t.variables()
	}
	if len(given.below("providers")) == 0 && len(t.result.Refusals) == 0 {
		// Without a provider Traefik would read no label, so it must have a configuration somewhere else.
		t.refuseUnread(setting{container: t.Proxy.Name, name: "image"}, "its configuration",
			errors.New("it seems to be in the image"), service)
		return nil
	}
	return given
}

func (t *translator) variables() settings {
	variables := settings{}
	for name, value := range t.Proxy.Env {
		if key, ok := strings.CutPrefix(name, "TRAEFIK_"); ok {
			variables[strings.ReplaceAll(strings.ToLower(key), "_", ".")] = setting{t.Proxy.Name, name, value}
		}
	}
	return variables
}

func (t *translator) flags() settings {
	flags, args := settings{}, t.Proxy.Args
	for len(args) > 0 && slices.Contains([]string{"traefik", "entrypoint.sh"}, path.Base(args[0])) {
		args = args[1:]
	}
	if len(args) > 0 && !strings.HasPrefix(args[0], "-") {
		t.refuse(setting{container: t.Proxy.Name, name: "command"},
			"a script starts Traefik, so its flags, which may hold guards, cannot be read; list the flags as its command")
		return nil
	}
	for i, arg := range args {
		if !strings.HasPrefix(arg, "-") {
			continue
		}
		name, value, hasValue := strings.Cut(strings.TrimSpace(arg), "=")
		if !hasValue && i+1 < len(args) && !strings.HasPrefix(args[i+1], "-") {
			value = args[i+1]
		} else if !hasValue {
			value = "true"
		}
		key := strings.ToLower(strings.TrimLeft(name, "-"))
		if earlier := flags[key]; earlier.isSet() && strings.HasSuffix(key, ".middlewares") {
			value = earlier.value + "," + value
		}
		flags[key] = setting{t.Proxy.Name, name, value}
	}
	return flags
}
