package partial

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

func parse(t *testing.T, text string) *tugv1.Project {
	t.Helper()
	p := &tugv1.Project{}
	if err := prototext.Unmarshal([]byte(text), p); err != nil {
		t.Fatal(err)
	}
	return p
}

func TestWhatIsSharedStaysAndIsNamed(t *testing.T) {
	running := parse(t, `networks {name: "n"}
		services {name: "db" container {image: "d1" networks {network: "n"}}}
		services {name: "old" container {image: "o"}}
		services {name: "web" container {image: "v1" networks {network: "n"}}}`)
	file := parse(t, `networks {name: "n" internal: true} auto_rollback: true
		services {name: "cache" container {image: "c"}}
		services {name: "db" container {image: "d2" networks {network: "n"}}}
		services {name: "new" container {image: "x"}}
		services {name: "web" container {image: "v2" networks {network: "n"}} depends_on {service: "cache"} depends_on {service: "db"}}`)
	selected, err := Select(file, running, []string{"web"})
	if fmt.Sprint(selected, err) != "[cache web] <nil>" {
		t.Fatalf("selected %v, %v", selected, err)
	}
	merged, err := Merge(file, running, selected)
	if err != nil || merged.Networks[0].Internal || merged.AutoRollback {
		t.Fatalf("merged %v, %v", merged, err)
	}
	if got := strings.Join(LeftOut(file, merged), ", "); got != "db, new (new), old (removed), network n, the project's x-tug" {
		t.Errorf("left out: %s", got)
	}
	if _, err := Select(file, running, []string{"wbe"}); !strings.Contains(fmt.Sprint(err), "it has cache, db, new, web") {
		t.Errorf("a misspelt name gives %v", err)
	}
}

func TestTheFilesOfASharedFolderAreNotChanged(t *testing.T) {
	withTree := func(tree string) *tugv1.Project {
		mount := `container {mounts {type: MOUNT_TYPE_SHIPPED source: "app" lasting: true tree: "` + tree + `"}}`
		return parse(t, `services {name: "web" `+mount+`} services {name: "worker" `+mount+`}`)
	}
	if _, err := Merge(withTree("1"), withTree("1"), []string{"web"}); err != nil {
		t.Errorf("the same files give %v", err)
	}
	if _, err := Merge(withTree("2"), withTree("1"), []string{"web"}); !strings.Contains(fmt.Sprint(err), "name worker as well") {
		t.Errorf("other files give %v", err)
	}
}

func TestAMergeTakesTheSelectedAndKeepsTheRest(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		names := rapid.SliceOfNDistinct(rapid.StringMatching(`[a-e]`), 1, 5, rapid.ID[string])
		draw := func(version string) *tugv1.Project {
			p := &tugv1.Project{}
			for _, name := range slices.Sorted(slices.Values(names.Draw(t, version))) {
				p.Services = append(p.Services, &tugv1.Service{Name: name, Container: &tugv1.ContainerSpec{Image: version}})
			}
			return p
		}
		running, file := draw("running"), draw("file")
		before, name := proto.CloneOf(running), rapid.SampledFrom(serviceNames(file)).Draw(t, "name")
		merged, err := Merge(file, running, []string{name})
		if err != nil || !proto.Equal(running, before) || !slices.IsSorted(serviceNames(merged)) {
			t.Fatalf("merged %v, %v", merged, err)
		}
		for _, other := range append(serviceNames(running), serviceNames(file)...) {
			want := model.Service(running, other)
			if other == name {
				want = model.Service(file, name)
			}
			if got := model.Service(merged, other); !proto.Equal(got, want) {
				t.Fatalf("%s is %v, want %v", other, got, want)
			}
		}
	})
}

func TestAHookGoesWithItsService(t *testing.T) {
	running := parse(t, `services {name: "init" container {} pre_start {service: "web"}} services {name: "web" container {}}`)
	merged, err := Merge(parse(t, `services {name: "web" container {}}`), running, []string{"web"})
	if got := fmt.Sprint(serviceNames(merged), err); got != "[web] <nil>" {
		t.Errorf("got %s", got)
	}
}

// A file leaves the versions of stored secrets at zero, and a project whose versions disagree is invalid.
func TestASharedStoredSecretHasOneVersion(t *testing.T) {
	withVersion := func(version string) *tugv1.Project {
		uses := `container {secrets {key: "PASSWORD" value: ` + version + `}}`
		return parse(t, `secrets {name: "PASSWORD" stored: true version: `+version+`}
			services {name: "db" `+uses+`} services {name: "web" `+uses+`}`)
	}
	merged, err := Merge(withVersion("0"), withVersion("3"), []string{"web"})
	if err != nil || !proto.Equal(merged, withVersion("3")) {
		t.Errorf("merged %v, %v", merged, err)
	}
}

func TestABuiltServiceThatIsLeftOutDoesNotDiffer(t *testing.T) {
	file := parse(t, `services {name: "web" container {}}`)
	merged := parse(t, `services {name: "web" container {} build_key: "k" deliveries {}}`)
	if names := LeftOut(file, merged); len(names) > 0 {
		t.Errorf("left out: %s", names)
	}
}

func TestAPushedServiceThatIsLeftOutDoesNotDiffer(t *testing.T) {
	file := parse(t, `services {name: "db" container {image: "db:2"}}
		services {name: "web" container {image: "web"}}
		services {name: "worker" container {image: "web"} pull_policy: PULL_POLICY_NEVER}`)
	merged := parse(t, `services {name: "db" container {image: "db:1"}}
		services {name: "web" container {image: "r.example/p/web@sha256:1"} build_key: "k"}
		services {name: "worker" container {image: "r.example/p/web@sha256:1"}}`)
	if got := strings.Join(LeftOut(file, merged), ", "); got != "db" {
		t.Errorf("left out: %s", got)
	}
}
