package compose

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// A keyTree is a set of keys and the keys below each. "*" stands for a name that
// the user chooses, a list is looked through, and nil means any value.
type keyTree map[string]keyTree

func leaves(keys string) keyTree {
	t := keyTree{}
	for key := range strings.FieldsSeq(keys) {
		t[key] = nil
	}
	return t
}

func (t keyTree) with(more keyTree) keyTree {
	maps.Copy(t, more)
	return t
}

func (t keyTree) child(key string) (keyTree, bool) {
	if below, ok := t[key]; ok {
		return below, true
	}
	below, ok := t["*"]
	return below, ok
}

// The keys that are honoured. Whatever else is set is refused, so a key that a
// newer compose-go adds is never dropped.
var (
	projectKeys = leaves("name include services volumes secrets x-tug").with(keyTree{
		"networks": {"default": {}},
	})
	volumeKeys  = leaves("name driver driver_opts labels external x-tug")
	secretKeys  = leaves("file environment")
	serviceKeys = leaves(`image command entrypoint environment expose tmpfs restart labels extra_hosts
		user working_dir hostname init read_only shm_size mem_limit mem_reservation cpus pids_limit
		cap_add cap_drop stop_grace_period stop_signal pull_policy profiles extends x-tug`).with(keyTree{
		"env_file":    leaves("path required format"),
		"healthcheck": leaves("test interval timeout retries start_period start_interval disable"),
		"depends_on":  {"*": leaves("condition required restart")},
		"ulimits":     {"*": leaves("soft hard")},
		"logging":     leaves("driver options"),
		"networks":    {"default": {}},
		"ports":       leaves("target published host_ip protocol mode"),
		"volumes": leaves("type source target read_only").with(keyTree{
			"bind":   leaves("propagation create_host_path selinux"),
			"volume": leaves("nocopy subpath"),
			"tmpfs":  leaves("size mode"),
		}),
	})
)

// meaningless gives the reason for each key that gets a notice instead.
var meaningless = map[string]string{
	"version":             "Compose no longer uses it",
	"attach":              "a deploy does not attach to containers",
	"develop":             "it is for `docker compose watch`",
	"ports.name":          "it only describes the port",
	"ports.app_protocol":  "it only describes the port",
	"volumes.consistency": "it has no meaning on a Linux node",
}

// mends say what to do about a refused key, where removing it is not enough.
var mends = map[string]string{
	"build":          "build and push the image, and name it with image",
	"deploy":         "use x-tug for replicas and placement, and mem_limit and cpus for limits",
	"scale":          "use x-tug.replicas",
	"links":          "remove it, since services reach each other by name",
	"container_name": "remove it, and reach the service by its own name",
	"external":       "give the secret a file or an environment source",
	"label_file":     "move its entries to labels",
}

// checkKeys reports and deletes each key of value that is set but not honoured.
// known is the part of Compose's schema that describes value.
func checkKeys(p place, value any, honoured, known keyTree) {
	if list, ok := value.([]any); ok {
		for _, item := range list {
			checkKeys(p, item, honoured, known)
		}
	}
	m, _ := value.(mapping)
	for _, key := range slices.Sorted(maps.Keys(m)) {
		below, isHonoured := honoured.child(key)
		knownBelow, isKnown := known.child(key)
		here := p.at(key)
		switch {
		case isHonoured:
			if below != nil {
				checkKeys(here, m[key], below, knownBelow)
			}
			continue
		case key == "x-tug":
			here.failf("has no meaning here; put it on a service, on a volume or at the top level")
		case strings.HasPrefix(key, "x-") && !isKnown:
			continue
		case !isKnown:
			p.unknown(key, slices.Sorted(maps.Keys(known)))
		case meaningless[here.path] != "":
			here.ignored(meaningless[here.path])
		case p.path == "networks":
			here.failf("custom networks are not supported yet; remove it, since all services share the project's network")
		case !isDefault(p, m[key]):
			here.failf("not supported yet; %s", cmp.Or(mends[here.path], "remove it"))
		}
		delete(m, key)
	}
}

// isDefault reports whether a key of parent says only what leaving it out would.
// A service's own switches are all off by default; deeper ones are not.
func isDefault(parent place, value any) bool {
	switch v := value.(type) {
	case bool:
		return !v && parent.path == ""
	case string:
		return v == ""
	case []any:
		return len(v) == 0
	case mapping:
		return len(v) == 0
	}
	return value == nil
}
