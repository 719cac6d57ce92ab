package sdl

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"
	"google.golang.org/protobuf/proto"
)

func descendants(n *yaml.Node) []*yaml.Node {
	all := []*yaml.Node{n}
	for _, child := range n.Content {
		all = append(all, descendants(child)...)
	}
	return all
}

// A damaged file is refused with a line, or gives valid JSON and the same project each time.
func TestDamagedFiles(t *testing.T) {
	values := []string{"~", "''", "0", "-1", "80", "1e99", ".nan", "true", "[]", "{}", "[[a]]", "{a: b}", `"\0"`, `"\e[2J"`, "ram", "/", "1-65535", "$(A"}
	accepted := 0
	for seed := range uint64(600) {
		random := rand.New(rand.NewPCG(seed, 0))
		var document yaml.Node
		path := []string{"akash/deploy.yaml", "spheron/icl.yaml"}[seed%2]
		if err := yaml.Unmarshal(must(os.ReadFile("../../../examples/"+path)), &document); err != nil {
			t.Fatal(err)
		}
		nodes := descendants(document.Content[0])[1:]
		for range 1 + random.IntN(2) {
			var other yaml.Node
			if err := yaml.Unmarshal([]byte(values[random.IntN(len(values))]), &other); err != nil {
				t.Fatal(err)
			}
			*nodes[random.IntN(len(nodes))] = *other.Content[0]
		}
		text := must(yaml.Marshal(&document))
		f, err := Parse("f", text, []Language{SDL, ICL}[seed%2])
		if err == nil {
			for _, export := range []func(Schema) ([]byte, error){f.Manifest, f.Groups} {
				if !json.Valid(must(export(Beta3))) || !json.Valid(must(export(Beta2))) {
					t.Fatalf("seed %d: an export is not JSON", seed)
				}
			}
			_, _, err = f.Project(Site{Project: "p"})
		}
		if err != nil {
			if !strings.HasPrefix(err.Error(), "f: line ") && !strings.Contains(err.Error(), "neither profiles") || strings.ContainsAny(err.Error(), "\x00\x1b") {
				t.Fatalf("seed %d: %q for:\n%s", seed, err, text)
			}
			continue
		}
		accepted++
		first, _, _ := f.Project(Site{Project: "p"})
		second, _, _ := f.Project(Site{Project: "p"})
		if !proto.Equal(first, second) {
			t.Fatalf("seed %d: two conversions differ", seed)
		}
	}
	if accepted < 40 {
		t.Errorf("only %d files were accepted", accepted)
	}
}

// Any text reaches the manifest as it is, and the container too once its dollars are doubled.
func TestTextStaysText(t *testing.T) {
	pieces := []string{"$", "(", ")", "A", "${A}", `\`, "u2028", "\u2028", "<", `"`, "\n", "=", "é", " ", "\x1b"}
	for seed := range uint64(300) {
		random, word := rand.New(rand.NewPCG(seed, 1)), ""
		for range random.IntN(12) {
			word += pieces[random.IntN(len(pieces))]
		}
		written := strings.ReplaceAll(word, "$", "$$")
		f := must(Parse("f", []byte(with(fmt.Sprintf("env: [A=a]\nargs: [%q]", written))), SDL))
		var groups []struct{ Services []struct{ Args []string } }
		if err := json.Unmarshal(must(f.Manifest(Beta3)), &groups); err != nil || !reflect.DeepEqual(groups[0].Services[1].Args, []string{written}) {
			t.Fatalf("seed %d: %q became %q in the manifest: %v", seed, written, groups, err)
		}
		if project, _, err := f.Project(Site{Project: "p"}); err != nil || project.Services[1].Container.Command.Values[0] != word {
			t.Fatalf("seed %d: %q became %v: %v", seed, word, project, err)
		}
	}
}
