package dataplan

import (
	"net"
	"slices"
	"strconv"

	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/backups"
	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/volume"
	"github.com/tugctl/tug/placement"
)

// Transfers adds a project's transfer, swaps and deletions of kept copies to its plans.
type Transfers struct {
	Project *state.Project
	Cluster *placement.Cluster
	// Record returns nil for a node that has been removed.
	Record func(node string) *tugv1.NodeRecord
	// Generation is the cluster's.
	Generation uint64
	// Plans is by node.
	Plans map[string]*tugv1.NodePlan
}

// Add changes the plans.
func (t Transfers) Add() {
	record, transfer := t.Project.State, t.Project.Transfer()
	if transfer.GetPhase() < tugv1.TransferPhase_TRANSFER_PHASE_SWITCHED {
		for _, f := range state.Fills(transfer) {
			t.addFill(transfer, f)
		}
	}
	for node, items := range state.SealedItems(transfer) {
		seal := &tugv1.Seal{Id: transfer.Id, Closed: transfer.Phase >= tugv1.TransferPhase_TRANSFER_PHASE_STOPPING, Generation: t.Generation}
		for _, item := range items {
			seal.Places, seal.To = append(seal.Places, item.Place), append(seal.To, item.To)
		}
		t.of(node).Seal = seal
	}
	for _, pending := range record.Swaps {
		swap, data := proto.CloneOf(pending.Swap), t.of(pending.Node)
		swap.Labels = model.Volume(t.Project.Definitions[record.Release], swap.Place.GetVolume()).GetLabels()
		data.Swaps = append(data.Swaps, swap)
	}
	for _, kept := range record.Kept {
		yetToBeMade := slices.ContainsFunc(record.Swaps, func(swap *tugv1.PendingSwap) bool {
			return swap.Node == kept.Node && swap.Swap.KeepAs == kept.Spare.Id
		})
		if kept.Deleting && !yetToBeMade {
			data := t.of(kept.Node)
			data.Delete = append(data.Delete, kept.Spare)
		}
	}
	t.expectNoData(transfer)
}

// of is [Of], but returns a part that goes nowhere for a node that has been removed or cannot follow one.
// A node that cannot was lost when the transfer began, and must still get the plan that stops its containers.
func (t Transfers) of(node string) *tugv1.DataPlan {
	if t.Record(node).GetNode().GetLevel() < 2 {
		return &tugv1.DataPlan{}
	}
	return Of(t.Plans, t.Project.State.Name, node)
}

func (t Transfers) addFill(transfer *tugv1.Transfer, f state.Fill) {
	fill, first := &tugv1.Fill{Id: f.ID, Copy: state.StagedID(transfer)}, f.Items[0]
	for _, item := range f.Items {
		fill.Places = append(fill.Places, item.Place)
		if item.Backup != nil {
			fill.Backups = append(fill.Backups, item.Backup)
		}
	}
	var scratch *tugv1.NodePlan
	switch {
	case state.IsMove(first):
		fill.From, fill.Final = t.peer(state.Source(first)), transfer.Phase == tugv1.TransferPhase_TRANSFER_PHASE_STOPPING
		source, reader := t.of(state.Source(first)), t.peer(f.Node())
		reader.Address = ""
		source.Sends = append(source.Sends, &tugv1.Send{Fill: f.ID, Places: fill.Places, To: reader})
	case first.Backup.Method == tugv1.BackupMethod_BACKUP_METHOD_DUMP:
		fill.Dump, _ = backups.DumpFor(t.Project, first.Backup) // The restore has checked it, and its release changes nothing.
		like := t.loader(fill.Dump, first)
		if like == nil || fill.Dump == nil || t.Record(f.Node()) == nil {
			return
		}
		fill.Dump.Slot = like.Replica.Slot
		scratch = placement.ScratchPlan(t.Cluster, t.Project.State, t.Project.Definitions, like)
	}
	data := t.of(f.Node())
	data.Fills = append(data.Fills, fill)
	if plan := t.Plans[f.Node()]; plan != nil && scratch != nil {
		plan.Scratch = append(plan.Scratch, scratch)
	}
}

// loader returns the container that is to load a dump, or nil until its node has the image.
func (t Transfers) loader(dump *tugv1.Dump, item *tugv1.TransferItem) *tugv1.Container {
	slot := item.Pins[0].Slot
	like := &tugv1.Replica{Service: dump.GetService(), Slot: max(slot, 1), Node: item.To}
	for _, r := range t.Project.Goal().Replicas {
		if r.Service == like.Service && r.Node == like.Node && (slot == 0 || slot == r.Slot) {
			if like = r; !state.Prepared(r) {
				return nil
			}
			break
		}
	}
	return &tugv1.Container{Replica: like, Release: t.Project.State.Release}
}

func (t Transfers) peer(name string) *tugv1.DataPeer {
	record := t.Record(name)
	address := net.JoinHostPort(record.GetNode().GetAddress(), strconv.Itoa(int(record.GetNode().GetDataPort())))
	return &tugv1.DataPeer{Node: name, Address: address, KeyFingerprint: record.GetKeyFingerprint()}
}

// expectNoData keeps a preparation from checking the data that is about to be replaced, which may well be missing.
func (t Transfers) expectNoData(transfer *tugv1.Transfer) {
	for _, item := range transfer.GetItems() {
		prep := t.Plans[item.To].GetPreparation()
		if prep == nil || item.Place == nil {
			continue
		}
		prep.Volumes = slices.DeleteFunc(prep.Volumes, func(v *tugv1.VolumePlan) bool {
			return v.MustExist && proto.Equal(volume.AtVolume(v.Volume.GetName()), item.Place)
		})
		for _, path := range prep.Paths {
			path.MustExist = path.MustExist && !(item.Place.GetPath() != "" && model.Within(path.Name, item.Place.GetPath()))
		}
	}
}
