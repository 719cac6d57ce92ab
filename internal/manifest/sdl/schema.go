package sdl

import (
	"encoding/json"
	"strings"

	"go.yaml.in/yaml/v4"
)

// These types are the JSON of manifests and groups. A version is the hash of its bytes, so
// each lists its fields in the byte order of their keys. A value is written as the file has it.

type group struct {
	Name     string            `json:"name"`
	Services []manifestService `json:"services"`
}

type manifestService struct {
	Args        value            `json:"args"`
	Command     value            `json:"command"`
	Count       uint32           `json:"count"`
	Credentials map[string]value `json:"credentials"`
	Env         value            `json:"env"`
	Expose      []exposed        `json:"expose"`
	Image       value            `json:"image"`
	Name        string           `json:"name"`
	Params      *params          `json:"params"`
	Resources   resources        `json:"resources"`
}

type iclGroup struct {
	Name     string       `json:"name"`
	Services []iclService `json:"services"`
}

type iclService struct {
	Args        value     `json:"args,omitzero"`
	Command     value     `json:"command,omitzero"`
	Count       uint32    `json:"count"`
	Credentials value     `json:"credentials,omitzero"`
	Env         value     `json:"env,omitzero"`
	Expose      []exposed `json:"expose,omitzero"`
	Image       value     `json:"image"`
	Name        string    `json:"name"`
	Params      *params   `json:"params"`
	PullPolicy  value     `json:"pull_policy,omitzero"`
	Resources   resources `json:"resources"`
}

type params struct {
	Storage []mounted `json:"storage"`
}

type mounted struct {
	Mount    string `json:"mount"`
	Name     string `json:"name"`
	ReadOnly bool   `json:"readOnly"`
}

// An exposed is one target of an expose entry.
type exposed struct {
	EndpointSequenceNumber int         `json:"endpointSequenceNumber"`
	ExternalPort           value       `json:"externalPort"`
	Global                 bool        `json:"global"`
	Hosts                  value       `json:"hosts"`
	HTTPOptions            httpOptions `json:"httpOptions"`
	IP                     string      `json:"ip"`
	// Port is left out of an entry that has only a range, and is null if the file leaves it empty.
	Port          *value `json:"port,omitempty"`
	PortRange     value  `json:"portRange,omitzero"`
	PortRangeAs   value  `json:"portRangeAs,omitzero"`
	Proto         string `json:"proto"`
	Service       string `json:"service"`
	UsePublicPort value  `json:"usePublicPort,omitzero"`

	port uint32
}

// httpOptions have their defaults filled in. Times are in milliseconds.
type httpOptions struct {
	MaxBodySize uint64  `json:"maxBodySize"`
	NextCases   []value `json:"nextCases"`
	NextTimeout uint64  `json:"nextTimeout"`
	NextTries   uint64  `json:"nextTries"`
	ReadTimeout uint64  `json:"readTimeout"`
	SendTimeout uint64  `json:"sendTimeout"`
}

type resources struct {
	CPU resource `json:"cpu"`
	// Endpoints is left out of an ICL service without expose, and can be null in beta2.
	Endpoints *[]endpoint `json:"endpoints,omitzero"`
	GPU       resource    `json:"gpu,omitzero"`
	ID        int         `json:"id,omitzero"`
	Memory    resource    `json:"memory"`
	Storage   []resource  `json:"storage"`
}

// A resource has one amount. What a manifest calls a size, a deployment group calls a quantity.
type resource struct {
	Attributes []attribute `json:"attributes,omitzero"`
	Name       string      `json:"name,omitzero"`
	Quantity   amount      `json:"quantity,omitzero"`
	Size       amount      `json:"size,omitzero"`
	Units      amount      `json:"units,omitzero"`
}

type amount struct {
	Val string `json:"val"`
}

type attribute struct {
	Key   string `json:"key"`
	Value value  `json:"value"`
}

type endpoint struct {
	// Kind is left out of beta3 if it is sharedHTTP.
	Kind           *endpointKind `json:"kind,omitzero"`
	SequenceNumber int           `json:"sequence_number"`
}

type endpointKind int

const (
	sharedHTTP endpointKind = iota
	randomPort
	leasedIP
)

// The keys of beta2 are mostly its Go names.
type (
	beta2Group struct {
		Name     string
		Services []beta2Service
	}
	beta2Service struct {
		Args, Command value
		Count         uint32
		Env           value
		Expose        []beta2Exposed
		Image         value
		Name          string
		Resources     resources
		Params        *beta2Params `json:"params,omitzero"`
	}
	beta2Params  struct{ Storage []mounted }
	beta2Exposed struct {
		EndpointSequenceNumber int
		ExternalPort           value
		Global                 bool
		HTTPOptions            beta2HTTPOptions
		Hosts                  value
		IP                     string
		Port                   *value
		Proto, Service         string
	}
	beta2HTTPOptions struct {
		MaxBodySize                                      uint64
		NextCases                                        []value
		NextTimeout, NextTries, ReadTimeout, SendTimeout uint64
	}
)

type deploymentGroup struct {
	Name         string       `json:"name"`
	Requirements requirements `json:"requirements"`
	Resources    []order      `json:"resources"`
}

type requirements struct {
	Attributes []attribute `json:"attributes"`
	SignedBy   signedBy    `json:"signedBy"`
}

type signedBy struct {
	AllOf []value `json:"allOf"`
	AnyOf []value `json:"anyOf"`
}

type order struct {
	Count uint32    `json:"count"`
	Price price     `json:"price"`
	Beta3 resources `json:"resource,omitzero"`
	Beta2 resources `json:"resources,omitzero"`
}

type price struct {
	Amount string `json:"amount"`
	Denom  string `json:"denom"`
}

// literal returns a scalar that no file holds.
func literal(tag, text string) value {
	return value{node: &yaml.Node{Kind: yaml.ScalarNode, Tag: tag, Value: text}}
}

// IsZero has omitzero leave out a key that is missing or null.
func (v value) IsZero() bool { return !v.set() }

// MarshalJSON keeps a value's YAML types.
func (v value) MarshalJSON() ([]byte, error) {
	switch {
	case !v.set():
		return []byte("null"), nil
	case v.is(yaml.SequenceNode):
		return json.Marshal(append([]value{}, v.items()...))
	case v.is(yaml.MappingNode):
		return json.Marshal(v.fields().byKey)
	case v.node.ShortTag() == "!!bool":
		return json.Marshal(v.flag())
	case v.node.ShortTag() == "!!int" || v.node.ShortTag() == "!!float":
		if n, ok := v.number(); ok {
			return json.Marshal(n)
		}
	}
	return json.Marshal(v.node.Value)
}

// rawSeparators undoes the two escapes that encoding/json makes and JavaScript does not.
var rawSeparators = strings.NewReplacer(`\\`, `\\`, `\u2028`, "\u2028", `\u2029`, "\u2029")

func encode[G group | beta2Group | iclGroup | deploymentGroup](groups []G) ([]byte, error) {
	data, err := json.Marshal(groups)
	return []byte(rawSeparators.Replace(string(data))), err
}
