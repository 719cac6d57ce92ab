package validate

import (
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

const newerClient = "the client is newer than this program; upgrade Tug here"

// fileKeys spells the fields that a file names differently.
var fileKeys = map[protoreflect.Name]string{
	"mounts":    "volumes",
	"placement": "x-tug.placement",
	"health":    "x-tug.health",
	"routes":    "x-tug.ingress",
	"rollout":   "x-tug.rollout",
	"backup":    backupKey,
}

// checkFields checks what holds for every field of its type, so that a new field
// is covered without anyone remembering it.
func checkFields(s scope, m protoreflect.Message) {
	if len(m.GetUnknown()) > 0 {
		s.failf("has unknown fields: %s", newerClient)
	}
	fields := m.Descriptor().Fields()
	for i := range fields.Len() {
		field := fields.Get(i)
		if !m.Has(field) {
			continue
		}
		s, value := fieldScope(s, field), m.Get(field)
		switch {
		case field.IsMap():
			checkMap(s, field, value.Map())
		case field.IsList():
			for i := range value.List().Len() {
				checkValue(s, field, value.List().Get(i))
			}
		default:
			checkValue(s, field, value)
		}
	}
}

func fieldScope(s scope, field protoreflect.FieldDescriptor) scope {
	switch name := field.Name(); {
	case name == "container" || name == "values":
		return s
	case fileKeys[name] != "":
		return s.at(fileKeys[name])
	default:
		return s.at(string(name))
	}
}

func checkMap(s scope, field protoreflect.FieldDescriptor, m protoreflect.Map) {
	var keys []protoreflect.MapKey
	for key := range m.Range {
		keys = append(keys, key)
	}
	slices.SortFunc(keys, func(a, b protoreflect.MapKey) int { return strings.Compare(a.String(), b.String()) })
	for _, key := range keys {
		if key.String() == "" {
			s.failf("an entry has no name; name it or remove it")
			continue
		}
		// What follows "=" in a name may be a misplaced value.
		name, _, _ := strings.Cut(key.String(), "=")
		checkValue(s.at(name), field.MapKey(), key.Value())
		checkValue(s.at(name), field.MapValue(), m.Get(key))
	}
}

func checkValue(s scope, field protoreflect.FieldDescriptor, v protoreflect.Value) {
	switch field.Kind() {
	case protoreflect.StringKind:
		if strings.ContainsRune(v.String(), 0) && !takesReferences[field.FullName()] {
			s.failf(hasNUL)
		} else if !utf8.ValidString(v.String()) {
			s.failf("is not valid UTF-8; save the file that it comes from as UTF-8")
		}
	case protoreflect.EnumKind:
		if field.Enum().Values().ByNumber(v.Enum()) == nil {
			s.failf("has the unknown value %d: %s", v.Enum(), newerClient)
		}
	case protoreflect.MessageKind:
		switch m := v.Message().Interface().(type) {
		case *tugv1.Service:
			s = s.of(m.GetName())
		case *tugv1.Volume:
			s = s.of(volumeOwner(m))
		case *tugv1.Network:
			s = s.of(networkOwner(m))
		case *durationpb.Duration:
			// AsDuration saturates where a time.Duration would overflow.
			if d := m.AsDuration(); !m.IsValid() || d < 0 || d == math.MaxInt64 {
				s.failf("the duration is negative or too long; write one such as 30s")
			}
		}
		checkFields(s, v.Message())
	}
}
