package preview

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/volume"
)

func TestANameWithSomethingToLoseIsRefused(t *testing.T) {
	data := []*tugv1.Pin{volume.NewNamed("data", "a")}
	for want, test := range map[string]struct {
		record *tugv1.ProjectState
		has    Name
	}{
		"been deployed without --ttl": {&tugv1.ProjectState{Release: 1}, Name{}},
		"kept data":                   {&tugv1.ProjectState{Release: 1, Removed: true, Pins: data}, Name{}},
		"has backups":                 {&tugv1.ProjectState{}, Name{HasBackups: true}},
		"without --ttl (KEY)":         {&tugv1.ProjectState{}, Name{Secrets: []string{"KEY"}}},
		"<nil>":                       {&tugv1.ProjectState{Release: 1, Pins: data, Preview: &tugv1.Preview{}}, Name{Secrets: []string{"KEY"}}},
	} {
		err := Check(&state.Project{State: test.record}, Terms{TTL: time.Hour, ByAdmin: true}, test.has)
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAPreviewExpiresOnceItsTimeHasPassedAndNoSooner(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		minutes := func(name string, most int) time.Duration {
			return time.Duration(rapid.IntRange(1, most).Draw(t, name)) * time.Minute
		}
		d, ttl := state.NewDraft(state.New("p"), state.World{}), minutes("ttl", 300)
		Deploy(d, Terms{TTL: ttl}, 1)
		for total, uncounted := time.Duration(0), time.Duration(0); total < ttl; {
			step := minutes("step", 30)
			total, uncounted = total+step, uncounted+step
			if counted, _ := Count(d, uncounted, 1); counted {
				uncounted = 0
			}
			if Expired(&d.Project, 1) != (total >= ttl) || Expired(&d.Project, 2) {
				t.Fatalf("after %s of %s it has %v", total, ttl, d.State.Preview)
			}
		}
	})
}

func TestAVolumeThatAnotherProjectHasIsUsedElsewhere(t *testing.T) {
	own, other := state.New("p"), state.New("other")
	own.State.Pins = []*tugv1.Pin{volume.NewNamed("cache", "a"), volume.NewNamed("data", "a"), volume.NewDirectory("files", "a")}
	other.State.Pins = []*tugv1.Pin{{Volume: "cache", Node: "a", External: true}, volume.NewDirectory("files", "a")}
	for _, pin := range own.State.Pins {
		if got := UsedElsewhere("p", pin, slices.Values([]*state.Project{own, other})); got != (pin.Volume == "cache") {
			t.Errorf("%v: got %t", pin, got)
		}
	}
}
