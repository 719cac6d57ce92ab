package api

import (
	"context"
	"testing"
	"testing/synctest"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func TestAnOrderIsAnsweredOnceAndOnlyByItsNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var relay commandRelay
		ctx, leave := context.WithCancel(t.Context())
		defer leave()
		var ids []string
		for range maxCommands {
			order := &tugv1.ExecOrder{Project: "shop"}
			if _, err := relay.open(ctx, "app1", order); err != nil {
				t.Fatal(err)
			}
			ids = append(ids, order.Id)
		}
		if _, err := relay.open(ctx, "app1", &tugv1.ExecOrder{Project: "shop"}); status.Code(err) != codes.ResourceExhausted {
			t.Errorf("an order past the limit gives %v", err)
		}
		if relay.claim(ids[0], "app2") != nil {
			t.Error("another node may answer")
		}
		if relay.claim(ids[0], "app1") == nil || relay.claim(ids[0], "app1") != nil {
			t.Error("its node may not answer exactly once")
		}
		leave()
		synctest.Wait()
		if relay.claim(ids[1], "app1") != nil {
			t.Error("an order outlasts its operator")
		}
	})
}
