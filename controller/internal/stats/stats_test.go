package stats

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tugctl/tug/controller/internal/errdefs"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// shopOn is a query about shop. A node without an answer is down, and "slow" says nothing for a minute.
func shopOn(answers map[string]*tugv1.SendStatsRequest, nodes ...string) Query {
	return Query{
		Projects: []Project{{Name: "shop", Nodes: nodes}}, Nodes: append(slices.Clone(nodes), "former", "unrelated"),
		Read: func(_ context.Context, node string, _ *tugv1.StatsOrder, handle func(*tugv1.SendStatsRequest) error) (string, error) {
			if node == "slow" {
				time.Sleep(time.Minute)
			}
			if answers[node] == nil {
				return node + " is not connected", nil
			}
			return "", handle(answers[node])
		},
	}
}

func TestNowAddsUpWhatTheCallerMaySeeAndNamesTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		replica := func(project string, limits *tugv1.UsageLimits) *tugv1.ReplicaStats {
			return &tugv1.ReplicaStats{Project: project, Service: "web", Usage: &tugv1.Usage{Cpu: 0.25, Memory: 10}, Limits: limits}
		}
		began := time.Now()
		got := shopOn(map[string]*tugv1.SendStatsRequest{
			"a": {Replicas: []*tugv1.ReplicaStats{replica("shop", &tugv1.UsageLimits{Memory: 50})}, Node: &tugv1.NodeStats{}},
			"b": {
				Replicas: []*tugv1.ReplicaStats{replica("bank", nil), replica("shop", &tugv1.UsageLimits{Cpu: 1, Memory: 50})},
				Volumes:  []*tugv1.VolumeStats{{Project: "bank"}},
			},
			"slow": {Replicas: []*tugv1.ReplicaStats{replica("shop", nil)}},
		}, "a", "b", "down", "slow").Now(t.Context())
		if time.Since(began) != nowLimit {
			t.Errorf("it took %v", time.Since(began))
		}
		time.Sleep(time.Minute)
		if len(got.Services) != 1 || len(got.Volumes)+len(got.Nodes) > 0 || len(got.Gaps) != 2 {
			t.Fatalf("got %v", got)
		}
		web := got.Services[0]
		if web.Usage.Cpu != 0.5 || web.Limits.Memory != 100 || web.Limits.Cpu != 0 || web.Replicas[1].Node != "b" {
			t.Errorf("web is %v", web)
		}
		if got.Gaps[0].Problem != "down is not connected" || got.Gaps[1].Problem != "slow did not answer within 2s" {
			t.Errorf("the gaps are %v", got.Gaps)
		}
	})
}

func TestAPeakIsOfTheWholeServiceInOneMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		minute := func(ago time.Duration, memory uint64) *tugv1.StatsMinute {
			return &tugv1.StatsMinute{
				Time: timestamppb.New(time.Now().Add(-ago * time.Minute)), Project: "shop",
				Services: map[string]*tugv1.Usage{"web": {Memory: memory}},
				Routes:   []*tugv1.RouteTraffic{{Host: "shop.test", Service: "web", Requests: 10, Errors: 1}},
			}
		}
		machine := &tugv1.StatsMinute{Time: timestamppb.Now(), Node: &tugv1.Usage{Memory: 1}}
		got, err := shopOn(map[string]*tugv1.SendStatsRequest{
			"former": {Minutes: []*tugv1.StatsMinute{minute(6, 999), minute(5, 100), minute(1, 30)}},
			"a":      {Minutes: []*tugv1.StatsMinute{minute(4, 100), minute(1, 40), minute(0, 50), minute(-1, 999), machine}},
		}, "a").History(t.Context(), 6*time.Minute, 3)
		if err != nil || len(got.Services) != 1 || len(got.Routes) != 1 || len(got.Nodes)+len(got.Gaps) > 0 {
			t.Fatalf("got %v, %v", got, err)
		}
		var points []string
		for _, p := range append(got.Services[0].Points, got.Services[0].Overall) {
			points = append(points, fmt.Sprint(time.Since(p.Time.AsTime()), p.Mean.Memory, p.Peak.Memory))
		}
		if want := []string{"6m0s 100 100", "2m0s 60 70", "6m0s 80 100"}; !slices.Equal(points, want) {
			t.Errorf("got %q, want %q", points, want)
		}
		if all := got.Routes[0].Overall; all.Requests != 50 || all.Errors != 5 {
			t.Errorf("the route has %v", all)
		}
	})
}

func TestAHistoryIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		history := func(services int, span time.Duration) (*tugv1.GetStatsHistoryResponse, error) {
			minute := &tugv1.StatsMinute{Time: timestamppb.Now(), Project: "shop", Services: map[string]*tugv1.Usage{}}
			for i := range services {
				minute.Services[fmt.Sprint(i)] = &tugv1.Usage{}
			}
			return shopOn(map[string]*tugv1.SendStatsRequest{"a": {Minutes: []*tugv1.StatsMinute{minute}}}, "a").History(t.Context(), span, 0)
		}
		if got, err := history(100, 24*time.Hour); err != nil || got.Step.AsDuration() != 5*time.Minute {
			t.Errorf("100 series have a step of %v, %v", got.GetStep(), err)
		}
		if _, err := history(1501, 24*time.Hour); !errors.Is(err, errdefs.Refused) {
			t.Errorf("1,501 series give %v", err)
		}
		if _, err := history(1, 25*time.Hour); !errors.Is(err, errdefs.Invalid) {
			t.Errorf("25 hours give %v", err)
		}
	})
}
