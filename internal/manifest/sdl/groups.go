package sdl

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// Groups returns what an SDL file orders on Akash's chain, as JSON. A quantity, which
// the chain holds as the bytes of its digits, is a string.
func (f *File) Groups(schema Schema) ([]byte, error) {
	var groups []deploymentGroup
	numbers := f.endpointNumbers()
	for _, p := range f.placements {
		g := deploymentGroup{Name: p.name, Requirements: p.requirements(schema)}
		for i, in := range f.members(p, schema) {
			o := order{Price: in.price, Count: in.count}
			if schema == Beta2 {
				o.Beta2 = in.beta2GroupResources(numbers).asQuantities()
			} else {
				o.Beta3 = in.beta3Resources(i+1, numbers).asQuantities()
			}
			g.Resources = append(g.Resources, o)
		}
		if g.Resources != nil {
			groups = append(groups, g)
		}
	}
	slices.SortFunc(groups, func(a, b deploymentGroup) int { return strings.Compare(a.Name, b.Name) })
	return encode(groups)
}

func (p *placement) requirements(schema Schema) requirements {
	r := requirements{[]attribute{}, signedBy{append([]value{}, p.allOf...), append([]value{}, p.anyOf...)}}
	for _, a := range p.attributes {
		r.Attributes = append(r.Attributes, attribute{a.key, a})
	}
	if schema == Beta3 {
		slices.SortFunc(r.Attributes, byKey)
	}
	return r
}

func byKey(a, b attribute) int { return collate(a.Key, b.Key) }

func (r resources) asQuantities() resources {
	rename := func(r *resource) { r.Quantity, r.Size = r.Size, amount{} }
	rename(&r.Memory)
	for i := range r.Storage {
		rename(&r.Storage[i])
	}
	return r
}

func (in *instance) beta3Resources(id int, numbers map[string]int) resources {
	r, endpoints := in.compute.resources(), in.service.endpoints(numbers)
	for i, e := range endpoints {
		if *e.Kind == sharedHTTP {
			endpoints[i].Kind = nil
		}
	}
	r.ID, r.GPU, r.Endpoints = id, in.compute.gpu(), &endpoints
	if in.compute.gpus == 0 {
		r.GPU.Attributes = nil
	}
	return r
}

func (in *instance) beta2GroupResources(numbers map[string]int) resources {
	r, endpoints := in.compute.resources(), in.service.endpoints(numbers)
	for i, e := range endpoints {
		if *e.Kind == leasedIP {
			endpoints[i-1], endpoints[i] = e, endpoints[i-1]
		}
	}
	r.Endpoints = &endpoints
	return r
}

// endpoints has one for each global target, and after it one for the target's leased address.
func (s *service) endpoints(numbers map[string]int) []endpoint {
	endpoints := []endpoint{}
	for _, e := range s.exposes {
		for _, t := range e.targets {
			if e.isIngress(t) {
				endpoints = append(endpoints, endpoint{Kind: new(sharedHTTP)})
			} else if t.global {
				endpoints = append(endpoints, endpoint{Kind: new(randomPort)})
			}
			if t.ip != "" {
				endpoints = append(endpoints, endpoint{new(leasedIP), numbers[t.ip]})
			}
		}
	}
	return endpoints
}

// resources returns the parts that every schema has.
func (c *compute) resources() resources {
	r := resources{
		CPU:     resource{Units: amount{decimal(c.millicores)}, Attributes: textAttributes(c.cpuAttributes)},
		Memory:  resource{Size: amount{decimal(c.memory)}, Attributes: textAttributes(c.memoryAttributes)},
		Storage: []resource{},
	}
	for _, v := range c.volumes {
		attributes := textAttributes(v.attributes)
		if v.class == "ram" && v.attributes.fields().get("persistent").node == nil {
			attributes = append(attributes, attribute{"persistent", literal("!!str", "false")})
			slices.SortFunc(attributes, byKey)
		}
		r.Storage = append(r.Storage, resource{Name: v.name, Size: amount{decimal(v.size)}, Attributes: attributes})
	}
	return r
}

// textAttributes sorts a mapping's entries, and makes text of its scalars. It is nil if v is not set.
func textAttributes(v value) []attribute {
	if !v.set() {
		return nil
	}
	attributes := []attribute{}
	for _, entry := range v.entries() {
		a := attribute{entry.key, entry}
		if entry.is(yaml.ScalarNode) {
			text := entry.node.Value
			if entry.node.ShortTag() == "!!bool" {
				text = strings.ToLower(text)
			}
			a.Value = literal("!!str", text)
		}
		attributes = append(attributes, a)
	}
	slices.SortFunc(attributes, byKey)
	return attributes
}

func (c *compute) gpu() resource {
	r := resource{Units: amount{decimal(float64(c.gpus))}, Attributes: []attribute{}}
	for _, kind := range c.gpuKinds {
		if kind.unlisted {
			continue
		}
		key := "vendor/" + kind.vendor + "/model/" + kind.model
		if kind.ram.set() {
			key += "/ram/" + kind.ram.text()
		}
		if kind.bus != "" {
			key += "/interface/" + kind.bus
		}
		r.Attributes = append(r.Attributes, attribute{key, literal("!!str", "true")})
	}
	return r
}
