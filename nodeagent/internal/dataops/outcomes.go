package dataops

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/nodeagent/internal/datadir"
)

// outcomes are the results of a project's fills, by ID, and of its backup orders, by key. On disk they are a DataReport.
type outcomes struct {
	fills  map[string]*tugv1.FillStatus
	orders map[string]*tugv1.BackupProgress
}

func newOutcomes() outcomes {
	return outcomes{fills: map[string]*tugv1.FillStatus{}, orders: map[string]*tugv1.BackupProgress{}}
}

func (o outcomes) add(ended *tugv1.DataReport) {
	for _, status := range ended.GetFills() {
		o.fills[status.GetId()] = status
	}
	for _, progress := range ended.GetBackups() {
		o.orders[progress.GetKey()] = progress
	}
}

// keepOnly forgets the results that do not answer a plan, and reports whether there were any.
func (o outcomes) keepOnly(data *tugv1.DataPlan) (changed bool) {
	before := len(o.fills) + len(o.orders)
	maps.DeleteFunc(o.fills, func(id string, status *tugv1.FillStatus) bool {
		return !slices.ContainsFunc(data.GetFills(), func(fill *tugv1.Fill) bool {
			// Once the writers may run again, a move's copy is no longer whole.
			outdated := fill.GetFrom() != nil && !fill.GetFinal() && status.GetState() == tugv1.FillState_FILL_STATE_WHOLE
			return fill.GetId() == id && (!outdated || isTaken(data, fill))
		})
	})
	maps.DeleteFunc(o.orders, func(key string, _ *tugv1.BackupProgress) bool {
		return !slices.ContainsFunc(data.GetBackups(), func(order *tugv1.BackupOrder) bool { return order.GetKey() == key })
	})
	return len(o.fills)+len(o.orders) < before
}

func loadOutcomes(path string) (outcomes, error) {
	o, stored := newOutcomes(), &tugv1.DataReport{}
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return o, nil
	} else if err != nil {
		return o, err
	}
	if err := proto.Unmarshal(data, stored); err != nil {
		return o, fmt.Errorf("%s is damaged: %w", path, err)
	}
	o.add(stored)
	return o, nil
}

// saveOutcomes writes a project's results with some that have just ended, which may be nil. Only then are those reported.
// If the disk is full they are reported all the same, and a restarted agent does that work again.
func (r *Runner) saveOutcomes(p *project, ended *tugv1.DataReport) {
	r.saving.Lock()
	defer r.saving.Unlock()
	r.mu.Lock()
	all := &tugv1.DataReport{
		Fills:   slices.AppendSeq(slices.Clone(ended.GetFills()), maps.Values(p.outcomes.fills)),
		Backups: slices.AppendSeq(slices.Clone(ended.GetBackups()), maps.Values(p.outcomes.orders)),
	}
	r.mu.Unlock()
	if err := writeOutcomes(r.dir.OutcomesFile(p.name), all); err != nil {
		r.log.Warn("cannot save the results of fills and backups", "project", p.name, "error", err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	p.outcomes.add(ended)
}

func writeOutcomes(path string, all *tugv1.DataReport) error {
	data, err := proto.Marshal(all)
	switch {
	case err != nil:
		return err
	case len(data) == 0:
		err = os.RemoveAll(path)
	default:
		err = datadir.WriteFile(path, data)
	}
	return errors.Join(err, datadir.SyncFolder(filepath.Dir(path)))
}
