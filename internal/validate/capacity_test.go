package validate

import (
	"fmt"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func TestNeeds(t *testing.T) {
	expectOfWeb(t, "placement{%s}", map[string]string{
		`reservation{millicores:500 memory:1024 gpus:2 gpu_kinds{vendor:"nvidia" model:"rtx6000-ada" interface:"sxm"}}`: "",
		`preferred_labels:"region=eu" architectures:"arm64"`:                                                            "",

		`reservation{memory:18446744073709551615}`:      "reservation: 16777216 TiB of memory is more",
		`reservation{gpus:65}`:                          "reservation: 65 GPUs is more",
		`reservation{gpu_kinds{}}`:                      "reservation: it names kinds",
		`reservation{gpus:1 gpu_kinds{vendor:"intel"}}`: `reservation: "intel" is not`,
		`preferred_labels:"a b"`:                        `placement: "a b" is not`,
		`architectures:"x86_64"`:                        `placement: "x86_64" is not`,
	})
}

func TestCapacity(t *testing.T) {
	for text, want := range map[string]string{
		`memory:1 gpus{id:"0" kind{vendor:"amd"}} gpus{id:"0" kind{vendor:"nvidia"}}`: "<nil>",
		`gpus{id:"0" kind{vendor:"amd"}} gpus{id:"0" kind{vendor:"amd"}}`:             "two amd GPUs",
		`gpus{id:"0"}`:                         "has no vendor",
		`gpus{id:"all" kind{vendor:"nvidia"}}`: `"all" is not`,
		`gpus{id:"0,1" kind{vendor:"nvidia"}}`: `"0,1" is not`,
		`millicores:9000000000`:                "CPUs is more",
	} {
		c := &tugv1.Capacity{}
		if err := prototext.Unmarshal([]byte(text), c); err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(Capacity(c)); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}
