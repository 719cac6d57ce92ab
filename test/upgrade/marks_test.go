package upgrade

import (
	"path/filepath"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/compat"
)

// An unmarked field would be stored beside an older controller, which then could not lead, or be ignored by an older agent.
func TestEveryFieldSinceTheLastReleaseIsMarked(t *testing.T) {
	t.Parallel()
	set := &descriptorpb.FileDescriptorSet{}
	programDir := build(t, releases[len(releases)-1], "./descriptors")
	must(t, proto.Unmarshal(run(t, ".", filepath.Join(programDir, "descriptors")), set))
	released, err := protodesc.NewFiles(set)
	must(t, err)

	var releasedLevel uint32 = 1
	var added []protoreflect.FieldDescriptor
	for file := range released.RangeFiles {
		if file.Package() != "tug.v1" {
			continue
		}
		for i := range file.Messages().Len() {
			old := file.Messages().Get(i)
			fields := today[protoreflect.MessageDescriptor](t, old).Fields()
			for j := range fields.Len() {
				if field := fields.Get(j); old.Fields().ByNumber(field.Number()) == nil {
					added = append(added, field)
				} else {
					releasedLevel = max(releasedLevel, compat.Mark(field).GetLevel())
				}
			}
		}
		for i := range file.Enums().Len() {
			checkEnum(t, file.Enums().Get(i))
		}
	}
	for _, field := range added {
		if level := compat.Mark(field).GetLevel(); level != compat.Level || level <= releasedLevel {
			t.Errorf("%s is new, and marked with level %d: mark it with compat.Level, which must be above the released %d", field.FullName(), level, releasedLevel)
		}
	}
}

// checkEnum refuses a new value, which an older controller cannot read from etcd. Events are read leniently.
func checkEnum(t *testing.T, old protoreflect.EnumDescriptor) {
	t.Helper()
	now := today[protoreflect.EnumDescriptor](t, old)
	if now.Values().Len() > old.Values().Len() && now != tugv1.EventKind(0).Descriptor() {
		t.Errorf("%s has a new value: add a marked field instead", now.FullName())
	}
}

func today[D protoreflect.Descriptor](t *testing.T, old protoreflect.Descriptor) D {
	t.Helper()
	found, err := protoregistry.GlobalFiles.FindDescriptorByName(old.FullName())
	if err != nil {
		t.Fatalf("%s: %v", old.FullName(), err)
	}
	return found.(D)
}
