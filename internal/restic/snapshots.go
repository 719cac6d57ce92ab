package restic

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Snapshot is one snapshot of a repository.
type Snapshot struct {
	ID    string    `json:"id"`
	Time  time.Time `json:"time"`
	Host  string    `json:"hostname"`
	Paths []string  `json:"paths"`
	Tags  []string  `json:"tags"`
}

// Is reports whether an ID, whole or shortened, is this snapshot's.
func (s Snapshot) Is(id string) bool { return id != "" && strings.HasPrefix(s.ID, id) }

// ownTag is on every snapshot that this package makes.
const ownTag = "tug"

// ByTug tells the snapshots that this package has made from those that someone has made by hand.
func (s Snapshot) ByTug() bool { return slices.Contains(s.Tags, ownTag) }

// Snapshots returns every snapshot, marks included, the oldest first. It fails if it cannot read them all.
func (r *Repository) Snapshots(ctx context.Context) ([]Snapshot, error) {
	var out bytes.Buffer
	if err := r.run(ctx, call{args: []string{"snapshots", "--no-lock", "--json"}, stdout: &out, strict: true}); err != nil {
		return nil, err
	}
	var snapshots []Snapshot
	if err := json.Unmarshal(out.Bytes(), &snapshots); err != nil {
		return nil, fmt.Errorf("reading restic's list of snapshots: %w", err)
	}
	slices.SortStableFunc(snapshots, func(a, b Snapshot) int { return a.Time.Compare(b.Time) })
	return snapshots, nil
}

// forgetAtOnce keeps a command line short.
const forgetAtOnce = 1000

// Forget removes snapshots, of which some may be gone already. Prune then frees their space.
func (r *Repository) Forget(ctx context.Context, ids ...string) error {
	for some := range slices.Chunk(ids, forgetAtOnce) {
		if err := r.runLocking(ctx, call{args: append([]string{"forget", "--"}, some...)}); err != nil {
			return err
		}
	}
	return nil
}

// Prune deletes the data that no snapshot uses. It is safe to interrupt.
func (r *Repository) Prune(ctx context.Context) error {
	return r.runLocking(ctx, call{args: []string{"prune"}})
}
