package sdl

import (
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// The kinds of endpoint.
const (
	sharedHTTP = iota
	randomPort
	leasedIP
)

// Groups returns what an SDL file orders on Akash's chain, as JSON. A quantity, which
// the chain holds as the bytes of its digits, is a string.
func (f *File) Groups(schema Schema) ([]byte, error) {
	groups, numbers, placements := []object{}, f.endpointNumbers(), slices.Clone(f.placements)
	slices.SortFunc(placements, func(a, b *placement) int { return strings.Compare(a.name, b.name) })
	for _, p := range placements {
		var entries []object
		for i, in := range f.members(p, schema) {
			entry := object{"price": object{"denom": in.price.denom, "amount": in.price.amount}, "count": in.count}
			if schema == Beta2 {
				entry["resources"] = in.beta2GroupResources(numbers)
			} else {
				entry["resource"] = in.beta3Resources(i+1, "quantity", numbers)
			}
			entries = append(entries, entry)
		}
		if len(entries) == 0 {
			continue
		}
		required, attributes := []object{}, slices.Clone(p.attributes)
		if schema == Beta3 {
			slices.SortFunc(attributes, func(a, b value) int { return collate(a.key, b.key) })
		}
		for _, a := range attributes {
			required = append(required, object{"key": a.key, "value": a.plain()})
		}
		groups = append(groups, object{"name": p.name, "resources": entries, "requirements": object{
			"attributes": required, "signedBy": object{"allOf": plainList(p.allOf), "anyOf": plainList(p.anyOf)},
		}})
	}
	return encode(groups)
}

func (in *instance) beta3Resources(id int, sizeKey string, numbers map[string]int) object {
	c, endpoints := in.compute, in.service.endpoints(numbers)
	for _, endpoint := range endpoints {
		if endpoint["kind"] == sharedHTTP {
			delete(endpoint, "kind")
		}
	}
	gpu := object{"units": quantity(float64(c.gpus))}
	if c.gpus > 0 {
		gpu["attributes"] = c.gpuAttributes()
	}
	resources := c.resources(sizeKey)
	resources["id"], resources["gpu"], resources["endpoints"] = id, gpu, endpoints
	return resources
}

func (in *instance) beta2GroupResources(numbers map[string]int) object {
	resources, endpoints := in.compute.resources("quantity"), in.service.endpoints(numbers)
	for i, endpoint := range endpoints {
		if endpoint["kind"] == leasedIP {
			endpoints[i-1], endpoints[i] = endpoint, endpoints[i-1]
		}
	}
	resources["endpoints"] = endpoints
	return resources
}

// endpoints has one for each global target, and after it one for the target's leased address.
func (s *service) endpoints(numbers map[string]int) []object {
	endpoints := []object{}
	for _, e := range s.exposes {
		for _, t := range e.targets {
			if e.isIngress(t) {
				endpoints = append(endpoints, object{"kind": sharedHTTP, "sequence_number": 0})
			} else if t.global {
				endpoints = append(endpoints, object{"kind": randomPort, "sequence_number": 0})
			}
			if t.ip != "" {
				endpoints = append(endpoints, object{"kind": leasedIP, "sequence_number": numbers[t.ip]})
			}
		}
	}
	return endpoints
}

func quantity(n float64) object { return object{"val": decimal(n)} }

// resources returns the parts that every schema has.
func (c *compute) resources(sizeKey string) object {
	return object{
		"cpu":     withAttributes(object{"units": quantity(c.millicores)}, c.cpuAttributes, nil),
		"memory":  withAttributes(object{sizeKey: quantity(c.memory)}, c.memoryAttributes, nil),
		"storage": c.storage(sizeKey),
	}
}

func (c *compute) storage(sizeKey string) []object {
	volumes := []object{}
	for _, v := range c.volumes {
		var defaults object
		if v.class == "ram" {
			defaults = object{"persistent": "false"}
		}
		volumes = append(volumes, withAttributes(object{"name": v.name, sizeKey: quantity(v.size)}, v.attributes, defaults))
	}
	return volumes
}

func withAttributes(o object, attributes value, defaults object) object {
	if !attributes.set() {
		return o
	}
	values, list := object{}, []object{}
	maps.Copy(values, defaults)
	for _, a := range attributes.entries() {
		if values[a.key] = a.plain(); a.is(yaml.ScalarNode) {
			values[a.key] = a.node.Value
			if a.node.ShortTag() == "!!bool" {
				values[a.key] = strings.ToLower(a.node.Value)
			}
		}
	}
	for _, key := range slices.SortedFunc(maps.Keys(values), collate) {
		list = append(list, object{"key": key, "value": values[key]})
	}
	o["attributes"] = list
	return o
}

func (c *compute) gpuAttributes() []object {
	attributes := []object{}
	for _, kind := range c.gpuKinds {
		key := "vendor/" + kind.vendor + "/model/" + kind.model
		if kind.ram.set() {
			key += "/ram/" + kind.ram.text()
		}
		if kind.bus != "" {
			key += "/interface/" + kind.bus
		}
		attributes = append(attributes, object{"key": key, "value": "true"})
	}
	return attributes
}
