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
		var relay commands
		claims := func(id, node string) bool {
			_, ok := relay.claim(id, node)
			return ok
		}
		ctx, leave := context.WithCancel(t.Context())
		defer leave()
		var ids []string
		for range maxCommands {
			order := &tugv1.ExecOrder{Project: "shop"}
			if _, err := relay.begin(ctx, "app1", order); err != nil {
				t.Fatal(err)
			}
			ids = append(ids, order.Id)
		}
		if _, err := relay.begin(ctx, "app1", &tugv1.ExecOrder{Project: "shop"}); status.Code(err) != codes.ResourceExhausted {
			t.Errorf("an order past the limit gives %v", err)
		}
		if claims(ids[0], "app2") {
			t.Error("another node may answer")
		}
		if !claims(ids[0], "app1") || claims(ids[0], "app1") {
			t.Error("its node may not answer exactly once")
		}
		leave()
		synctest.Wait()
		if claims(ids[1], "app1") {
			t.Error("an order outlasts its operator")
		}
	})
}
