// Descriptors is built inside a release's source, and prints its protobuf files as a FileDescriptorSet.
package main

import (
	"log"
	"os"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	_ "github.com/tugctl/tug/gen/tug/v1"
)

func main() {
	set := &descriptorpb.FileDescriptorSet{}
	for file := range protoregistry.GlobalFiles.RangeFiles {
		set.File = append(set.File, protodesc.ToFileDescriptorProto(file))
	}
	data, err := proto.Marshal(set)
	if err == nil {
		_, err = os.Stdout.Write(data)
	}
	if err != nil {
		log.Fatal(err)
	}
}
