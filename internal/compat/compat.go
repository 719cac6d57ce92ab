// Package compat lets programs of different releases work together while a cluster is upgraded.
//
// Each program reports its protocol level, and each field in proto/ that the first release lacked is
// marked with the level that added it. A hint is left out for an older program. A rule is refused.
package compat

import (
	"iter"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Level is this build's protocol level. It rises once in each release that adds a field.
const Level = 2

// Mark returns what proto/ says of a field that was added after the first release, or nil.
func Mark(field protoreflect.FieldDescriptor) *tugv1.Added {
	added, _ := proto.GetExtension(field.Options(), tugv1.E_Added).(*tugv1.Added)
	return added
}

// Exceeds reports whether m sets a field that a program of this level does not know.
func Exceeds(m proto.Message, level uint32) bool {
	for range newerFields(m, level) {
		return true
	}
	return false
}

// UnknownRules yields the rules in m that a program of this level would ignore.
func UnknownRules(m proto.Message, level uint32) iter.Seq[*tugv1.Added] {
	return func(yield func(*tugv1.Added) bool) {
		for _, field := range newerFields(m, level) {
			if added := Mark(field); added.Rule != "" && !yield(added) {
				return
			}
		}
	}
}

// AtLevel returns m without the fields that a program of this level does not know. It does not change m.
func AtLevel[M proto.Message](m M, level uint32) M {
	if !Exceeds(m, level) {
		return m
	}
	m = proto.CloneOf(m)
	for holder, field := range newerFields(m, level) {
		holder.Clear(field)
	}
	return m
}

// newerFields yields each set field above a level with the message that holds it, at any depth.
// The first release reports no level, so 0 means 1.
func newerFields(m proto.Message, level uint32) iter.Seq2[protoreflect.Message, protoreflect.FieldDescriptor] {
	return func(yield func(protoreflect.Message, protoreflect.FieldDescriptor) bool) {
		if level < Level {
			walk(m.ProtoReflect(), max(level, 1), yield)
		}
	}
}

func walk(m protoreflect.Message, level uint32, yield func(protoreflect.Message, protoreflect.FieldDescriptor) bool) bool {
	for field, value := range m.Range {
		// What is inside comes first, since a hint may hold a rule and the caller may clear the field.
		for inner := range messagesIn(field, value) {
			if !walk(inner, level, yield) {
				return false
			}
		}
		if Mark(field).GetLevel() > level && !yield(m, field) {
			return false
		}
	}
	return true
}

func messagesIn(field protoreflect.FieldDescriptor, value protoreflect.Value) iter.Seq[protoreflect.Message] {
	return func(yield func(protoreflect.Message) bool) {
		switch {
		case field.Message() == nil, field.IsMap() && field.MapValue().Message() == nil:
		case field.IsMap():
			value.Map().Range(func(_ protoreflect.MapKey, item protoreflect.Value) bool { return yield(item.Message()) })
		case field.IsList():
			for i := 0; i < value.List().Len() && yield(value.List().Get(i).Message()); i++ {
			}
		default:
			yield(value.Message())
		}
	}
}
