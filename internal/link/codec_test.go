package link

import (
	"slices"
	"testing"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func TestAPartTakesTheRoomOfTheLast(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		got := &tugv1.OpenPipeRequest{}
		for range 10 {
			size := rapid.SampledFrom([]int{0, 1, 197, 200}).Draw(t, "size")
			data := rapid.SliceOfN(rapid.Byte(), size, size).Draw(t, "data")
			sent := &tugv1.OpenPipeRequest{
				Project: rapid.SampledFrom([]string{"", "p"}).Draw(t, "project"),
				Input:   &tugv1.PipeInput{Input: &tugv1.PipeInput_Data{Data: data}},
			}
			whole, err := proto.Marshal(sent)
			if err != nil {
				t.Fatal(err)
			}
			var wire mem.BufferSlice
			for piece := range slices.Chunk(whole, rapid.IntRange(1, 300).Draw(t, "frame")) {
				wire = append(wire, mem.SliceBuffer(piece))
			}
			room := got.GetInput().GetData()
			if err := newCodec().Unmarshal(wire, got); err != nil || !proto.Equal(got, sent) {
				t.Fatalf("got %v (%v), want %v", got, err, sent)
			}
			if size > 0 && size == len(room) && sent.Project == "" && &room[0] != &got.Input.GetData()[0] {
				t.Fatal("the part took new memory")
			}
		}
	})
}
