package link

import (
	"bytes"
	"slices"

	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// codec is gRPC's own, except that a pipe's part is received in place of the part that the message already holds.
// gRPC would copy each part twice, and leave a megabyte to the garbage collector.
type codec struct{ encoding.CodecV2 }

func newCodec() codec { return codec{encoding.GetCodecV2(proto.Name)} }

type inputMessage interface {
	protoreflect.ProtoMessage
	GetInput() *tugv1.PipeInput
	Reset()
}

func (c codec) Unmarshal(wire mem.BufferSlice, v any) error {
	if m, ok := v.(inputMessage); ok && refill(m, wire) {
		return nil
	}
	return c.CodecV2.Unmarshal(wire, v)
}

// refill takes only a message that has nothing but a part, of the same size as the last.
func refill(m inputMessage, wire mem.BufferSlice) bool {
	part := m.GetInput().GetData()
	if len(part) == 0 {
		return false
	}
	input := &tugv1.PipeInput{Input: &tugv1.PipeInput_Data{Data: part}}
	field := m.ProtoReflect().Descriptor().Fields().ByName("input")
	inner := appendHead(nil, input.ProtoReflect().Descriptor().Fields().ByName("data"), len(part))
	want := append(appendHead(nil, field, len(inner)+len(part)), inner...)
	head := make([]byte, len(want))
	if wire.CopyTo(head); wire.Len() != len(want)+len(part) || !bytes.Equal(head, want) {
		return false
	}
	for _, buffer := range slices.Backward(wire) {
		piece := buffer.ReadOnlyData()
		n := min(len(piece), len(part))
		copy(part[len(part)-n:], piece[len(piece)-n:])
		part = part[:len(part)-n]
	}
	m.Reset()
	m.ProtoReflect().Set(field, protoreflect.ValueOfMessage(input.ProtoReflect()))
	return true
}

// appendHead appends what precedes a field's bytes.
func appendHead(b []byte, field protoreflect.FieldDescriptor, size int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(b, field.Number(), protowire.BytesType), uint64(size))
}
