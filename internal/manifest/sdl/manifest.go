package sdl

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// Schema is a version of Akash's manifest. ICL has one manifest, and ignores it.
type Schema int

// The schemas.
const (
	Beta3 Schema = iota
	Beta2
)

// An object is a JSON object. Manifests repeat a file's scalars with their YAML types, so its values have no one type.
type object = map[string]any

// rawSeparators undoes the two escapes that encoding/json makes and JavaScript does not.
var rawSeparators = strings.NewReplacer(`\\`, `\\`, `\u2028`, "\u2028", `\u2029`, "\u2029")

func encode(groups []object) ([]byte, error) {
	data, err := json.Marshal(groups)
	return []byte(rawSeparators.Replace(string(data))), err
}

// Version returns the hash by which Akash's chain knows a manifest.
func Version(manifest []byte) string {
	sum := sha256.Sum256(manifest)
	return hex.EncodeToString(sum[:])
}

// Manifest returns what a provider is sent, as compact JSON with sorted keys. It holds the file's passwords.
func (f *File) Manifest(schema Schema) ([]byte, error) {
	groups, numbers := []object{}, f.endpointNumbers()
	for _, p := range f.placements {
		services := []object{}
		for i, in := range f.members(p, schema) {
			switch {
			case f.language == ICL:
				services = append(services, in.iclService(i+1, numbers))
			case schema == Beta2:
				services = append(services, in.beta2Service(numbers))
			default:
				services = append(services, in.beta3Service(i+1, numbers))
			}
		}
		if group := (object{"name": p.name, "services": services}); f.language == SDL && schema == Beta2 {
			groups = append(groups, capitalised(group))
		} else if f.language == SDL || len(services) > 0 {
			groups = append(groups, group)
		}
	}
	return encode(groups)
}

// members returns a placement's instances in the order of its manifest.
func (f *File) members(p *placement, schema Schema) (members []*instance) {
	for _, in := range f.instances {
		if in.placement == p {
			members = append(members, in)
		}
	}
	if f.language == ICL {
		slices.SortFunc(members, func(a, b *instance) int {
			return slices.Index(f.services, a.service) - slices.Index(f.services, b.service)
		})
	} else if schema == Beta3 {
		slices.SortFunc(members, func(a, b *instance) int { return collate(a.service.name, b.service.name) })
	}
	return members
}

var punctuationFirst = strings.NewReplacer("_", "\x01", "-", "\x02")

// collate orders names as JavaScript's localeCompare does, as far as ASCII names go.
func collate(a, b string) int {
	key := func(s string) string { return punctuationFirst.Replace(strings.ToLower(s)) }
	return cmp.Or(strings.Compare(key(a), key(b)), strings.Compare(b, a))
}

// endpointNumbers counts within each expose entry, and lets later entries overwrite earlier ones.
func (f *File) endpointNumbers() map[string]int {
	numbers := map[string]int{}
	for _, s := range f.services {
		for _, e := range s.exposes {
			var names []string
			for _, t := range e.targets {
				if t.ip != "" {
					names = append(names, t.ip)
				}
			}
			slices.Sort(names)
			for i, name := range names {
				numbers[name] = i + 1
			}
		}
	}
	return numbers
}

// plain returns a value as JSON has it.
func (v value) plain() any {
	switch {
	case !v.set():
		return nil
	case v.is(yaml.SequenceNode):
		return plainList(v.items())
	case v.is(yaml.MappingNode):
		entries := object{}
		for _, entry := range v.entries() {
			entries[entry.key] = entry.plain()
		}
		return entries
	case v.node.ShortTag() == "!!bool":
		return v.flag()
	case v.node.ShortTag() == "!!int" || v.node.ShortTag() == "!!float":
		if n, ok := v.number(); ok {
			return n
		}
	}
	return v.node.Value
}

func plainList(items []value) []any {
	list := []any{}
	for _, item := range items {
		list = append(list, item.plain())
	}
	return list
}

func capitalised(o object) object {
	result := object{}
	for key, v := range o {
		result[cmp.Or(initialisms[key], strings.ToUpper(key[:1])+key[1:])] = v
	}
	return result
}

var initialisms = map[string]string{"ip": "IP", "httpOptions": "HTTPOptions"}

func (in *instance) common() object {
	s := in.service
	return object{
		"name": s.name, "image": s.image.plain(), "count": in.count,
		"command": s.command.plain(), "args": s.args.plain(), "env": s.env.plain(),
	}
}

func (in *instance) beta3Service(id int, numbers map[string]int) object {
	s, o := in.service, in.common()
	exposes := s.manifestExposes(numbers)
	slices.SortStableFunc(exposes, func(a, b exposed) int {
		local := map[bool]int{false: 1}
		return cmp.Or(collate(a.service, b.service), cmp.Compare(a.port, b.port), cmp.Compare(a.protocol, b.protocol), local[a.global]-local[b.global])
	})
	o["expose"], o["params"], o["credentials"] = objects(exposes), s.params("storage"), nil
	if credentials, ok := s.credentials.plain().(object); ok {
		credentials["email"] = s.credentials.get("email").text()
		o["credentials"] = credentials
	}
	o["resources"] = in.beta3Resources(id, "size", numbers)
	return o
}

func (in *instance) beta2Service(numbers map[string]int) object {
	s, o := in.service, in.common()
	exposes := []object{}
	for _, e := range s.manifestExposes(numbers) {
		e.object["httpOptions"] = capitalised(e.http.manifest())
		exposes = append(exposes, capitalised(e.object))
	}
	var leased []object
	for _, endpoint := range s.endpoints(numbers) {
		if endpoint["kind"] == leasedIP {
			leased = append(leased, endpoint)
		}
	}
	resources := in.compute.resources("size")
	resources["endpoints"] = leased
	o["expose"], o["resources"] = exposes, resources
	if o = capitalised(o); s.param.set() {
		o["params"] = s.params("Storage")
	}
	return o
}

func (in *instance) iclService(id int, numbers map[string]int) object {
	s, c, o := in.service, in.compute, in.common()
	o["credentials"], o["pull_policy"] = s.credentials.plain(), s.pull.plain()
	maps.DeleteFunc(o, func(_ string, v any) bool { return v == nil })
	resources, volumes := c.resources("size"), c.storage("size")
	for _, v := range volumes {
		if c.volumeList && v["attributes"] == nil {
			v["attributes"] = []object{}
		}
	}
	resources["id"], resources["storage"] = id, volumes
	resources["gpu"] = object{"units": quantity(float64(c.gpus)), "attributes": c.gpuAttributes()}
	if s.at.fields().get("expose").set() {
		exposes := s.manifestExposes(numbers)
		for _, e := range exposes {
			for key, name := range map[string]string{"port_range": "portRange", "port_range_as": "portRangeAs", "use_public_port": "usePublicPort"} {
				if v := e.keys.get(key); v.set() {
					e.object[name] = v.plain()
				}
			}
			if e.keys.get("port").node == nil {
				delete(e.object, "port")
			}
		}
		o["expose"], resources["endpoints"] = objects(exposes), s.endpoints(numbers)
	}
	o["resources"], o["params"] = resources, s.params("storage")
	return o
}

func (s *service) params(key string) object {
	if !s.param.set() {
		return nil
	}
	storage := []object{}
	for _, m := range s.mounts {
		storage = append(storage, object{"name": m.volume, "mount": m.path, "readOnly": m.readOnly})
	}
	return object{key: storage}
}

// An exposed is one target of an expose entry, and its item in a manifest.
type exposed struct {
	*expose
	target
	object object
}

func objects(exposes []exposed) []object {
	list := []object{}
	for _, e := range exposes {
		list = append(list, e.object)
	}
	return list
}

func (s *service) manifestExposes(numbers map[string]int) (exposes []exposed) {
	for _, e := range s.exposes {
		for _, t := range e.targets {
			o := object{
				"port": e.keys.get("port").plain(), "externalPort": 0, "proto": strings.ToUpper(e.protocol),
				"service": t.service, "global": t.global, "hosts": e.keys.get("accept").plain(),
				"httpOptions": e.http.manifest(), "ip": t.ip, "endpointSequenceNumber": numbers[t.ip],
			}
			if e.as != 0 {
				o["externalPort"] = e.keys.get("as").plain()
			}
			exposes = append(exposes, exposed{e, t, o})
		}
	}
	return exposes
}

func (h httpOptions) manifest() object {
	cases := plainList(h.nextCases)
	if len(cases) == 0 {
		cases = []any{"error", "timeout"}
	}
	return object{
		"maxBodySize": h.maxBodySize, "readTimeout": h.readTimeout, "sendTimeout": h.sendTimeout,
		"nextTries": h.nextTries, "nextTimeout": h.nextTimeout, "nextCases": cases,
	}
}
