package compat

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// sampleFile has a field of each kind, and holds itself in each way that a message can.
const sampleFile = `
name: "sample.proto" syntax: "proto3"
message_type {
  name: "Sample"
  field {name: "old" number: 1 type: TYPE_BOOL}
  field {name: "hint" number: 2 type: TYPE_BOOL options {[tug.v1.added] {level: 2}}}
  field {name: "for_controller" number: 3 type: TYPE_BOOL options {[tug.v1.added] {level: 2 rule: "count"}}}
  field {name: "for_agent" number: 4 type: TYPE_BOOL options {[tug.v1.added] {level: 2 rule: "keep" enforcer: ENFORCER_AGENT}}}
  field {name: "for_ingress" number: 5 type: TYPE_BOOL options {[tug.v1.added] {level: 2 rule: "guard" enforcer: ENFORCER_INGRESS}}}
  field {name: "one" number: 6 type_name: ".Sample"}
  field {name: "list" number: 7 type_name: ".Sample" label: LABEL_REPEATED}
  field {name: "map" number: 8 type_name: ".Sample.MapEntry" label: LABEL_REPEATED}
  field {name: "new_one" number: 9 type_name: ".Sample" options {[tug.v1.added] {level: 2}}}
  nested_type {
    name: "MapEntry" options {map_entry: true}
    field {name: "key" number: 1 type: TYPE_STRING}
    field {name: "value" number: 2 type_name: ".Sample"}
  }
}`

// samples returns a parser of Sample's text format.
func samples(t *testing.T) func(text string) proto.Message {
	t.Helper()
	described := &descriptorpb.FileDescriptorProto{}
	if err := prototext.Unmarshal([]byte(sampleFile), described); err != nil {
		t.Fatal(err)
	}
	file, err := protodesc.NewFile(described, protoregistry.GlobalFiles)
	if err != nil {
		t.Fatal(err)
	}
	return func(text string) proto.Message {
		m := dynamicpb.NewMessage(file.Messages().Get(0))
		if err := prototext.Unmarshal([]byte(text), m); err != nil {
			t.Fatal(err)
		}
		return m
	}
}

func TestNewerFieldsAreLeftOutAtAnyDepth(t *testing.T) {
	sample := samples(t)
	const whole = `old: true hint: true new_one {old: true}
		one {old: true hint: true} list {} list {hint: true} map {key: "a" value {one {for_agent: true}}}`
	m, want := sample(whole), sample(`old: true one {old: true} list {} list {} map {key: "a" value {one {}}}`)
	for _, level := range []uint32{0, 1} {
		if got := AtLevel(m, level); !proto.Equal(got, want) {
			t.Errorf("at level %d it is %v, want %v", level, got, want)
		}
	}
	if !proto.Equal(AtLevel(m, 2), sample(whole)) {
		t.Errorf("at its own level it has become %v", m)
	}
}

func TestARuleCountsEvenInsideAHint(t *testing.T) {
	var rules []string
	for rule := range UnknownRules(samples(t)(`hint: true new_one {for_agent: true} list {for_controller: true}`), 1) {
		rules = append(rules, rule.Rule)
	}
	if slices.Sort(rules); !slices.Equal(rules, []string{"count", "keep"}) {
		t.Errorf("the unknown rules are %q", rules)
	}
}

func TestARuleWaitsForWhatEnforcesIt(t *testing.T) {
	sample := samples(t)
	for _, c := range []struct {
		field                  string
		agent, ingress         uint32
		wantAgent, wantIngress string
	}{
		{field: "hint"},
		{field: "for_controller"},
		{field: "for_agent", wantAgent: "the agent of n1 is tugd v1, which cannot keep"},
		{field: "for_agent", agent: 2},
		{field: "for_ingress", wantIngress: "the agent of n1 is tugd v1, which cannot guard"},
		{field: "for_ingress", ingress: 2, wantIngress: "the agent of n1"},
		{field: "for_ingress", agent: 2, wantIngress: "the ingress of n1 is older than its agent, and cannot guard"},
		{field: "for_ingress", agent: 2, ingress: 2},
	} {
		node, m := &tugv1.Node{Name: "n1", Version: "v1", Level: c.agent, IngressLevel: c.ingress}, sample(c.field+": true")
		check := func(err error, want string) {
			if (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
				t.Errorf("%+v: got %v, want %q", c, err, want)
			}
		}
		check(CheckAgent(node, m), c.wantAgent)
		check(CheckIngress(node, m), c.wantIngress)
	}
}
