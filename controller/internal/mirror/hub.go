// Package mirror keeps every controller's blobs level with the leader's.
package mirror

import (
	"context"

	"github.com/tugctl/tug/controller/internal/blobs"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// Roll returns the other controllers that are up, and whether there are others at all.
type Roll func(context.Context) (up []*tugv1.LeaderRecord, others bool, err error)

// Hub is the leader's end, for one term.
type Hub struct {
	blobs *blobs.Store
	inUse func() (model.Cargo, error)
	roll  Roll
}

// NewHub returns a hub that no standby follows yet.
func NewHub(store *blobs.Store, inUse func() (model.Cargo, error), roll Roll) *Hub {
	return &Hub{blobs: store, inUse: inUse, roll: roll}
}
