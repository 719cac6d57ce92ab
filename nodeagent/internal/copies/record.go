package copies

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/tugctl/tug/nodeagent/internal/datadir"
)

// record is all that the node remembers of a place, in one file.
type record struct {
	Key      key      `json:"place"`
	Standing standing `json:"standing"`
	// Shell means that the Docker volume, if it exists, is only left over from a swap, and is to be removed.
	Shell bool `json:"shell,omitempty"`
	// Spares are by ID.
	Spares map[string]spare `json:"spares,omitempty"`
	// Swaps are those that have been done or undone, in that order.
	Swaps []swapRecord `json:"swaps,omitempty"`
	// Journal is the exchange under way.
	Journal *exchange `json:"journal,omitempty"`
}

// standing says whether containers that expect data may start with a place.
type standing struct {
	// Serial is that of the swap that decided it. Where places nest, the highest counts.
	Serial  uint64 `json:"serial,omitempty"`
	Retired bool   `json:"retired,omitempty"`
	MovedTo string `json:"movedTo,omitempty"`
	// InPlace means that the retired data could not be moved aside.
	InPlace bool `json:"inPlace,omitempty"`
}

// spareState is what a spare copy is good for.
type spareState string

const (
	// filling and whole are the states of a staged copy.
	filling spareState = "filling"
	whole   spareState = "whole"
	kept    spareState = "kept"
	// vacant is an empty folder that was at the place. It is there only so that an undo can put it back.
	vacant spareState = "vacant"
	// doomed is on its way out, and may be partly deleted.
	doomed spareState = "doomed"
)

// spare is a copy that is not in use.
type spare struct {
	Project string     `json:"project"`
	State   spareState `json:"state"`
	// Dir holds the copy's data and its side data.
	Dir string `json:"dir"`
	// Size is that of a kept copy, once it has been measured.
	Size *uint64 `json:"size,omitempty"`
}

func (c spare) data() string     { return filepath.Join(c.Dir, "data") }
func (c spare) sideData() string { return filepath.Join(c.Dir, "shipped") }
func (c spare) staged() bool     { return c.State == filling || c.State == whole }

// swapRecord is a swap that the node has done or undone.
type swapRecord struct {
	Project string `json:"project"`
	Serial  uint64 `json:"serial"`
	// MovedFrom, MovedTo and Successor are as in the swap.
	MovedFrom string `json:"movedFrom,omitempty"`
	MovedTo   string `json:"movedTo,omitempty"`
	Successor string `json:"successor,omitempty"`
	// Take is empty for a retirement, and Taken is what that copy was until then.
	Take   string `json:"take,omitempty"`
	Taken  spare  `json:"taken,omitzero"`
	KeepAs string `json:"keepAs"`
	// Left is what the place's old content became. It is empty if there was none.
	Left spareState `json:"left,omitempty"`
	// Before and WasShell are the record's Standing and Shell until the swap.
	Before   standing `json:"before"`
	WasShell bool     `json:"wasShell,omitempty"`
	// Starts counts the starts with the new copy that have begun, and that Docker has not refused.
	Starts int `json:"starts,omitempty"`
	// InUse means that it will never be undone.
	InUse  bool `json:"inUse,omitempty"`
	Undone bool `json:"undone,omitempty"`
}

// swap returns the record of the swap with a serial, or nil.
func (r *record) swap(serial uint64) *swapRecord {
	if i := slices.IndexFunc(r.Swaps, func(s swapRecord) bool { return s.Serial == serial }); i >= 0 {
		return &r.Swaps[i]
	}
	return nil
}

func (k key) recordName() string { return k.fileName() + ".json" }

func readRecord(path string) (*record, error) {
	r := &record{}
	if err := datadir.ReadJSON(path, r); err != nil {
		return nil, err
	}
	if r.Key.recordName() != filepath.Base(path) || r.Journal != nil && (r.Journal.After == nil || r.Journal.After.Key != r.Key) {
		return nil, fmt.Errorf("%s is damaged: it is not the record that its name stands for", path)
	}
	return r, nil
}

// checkRecord fails if the record of a place, or of one around it, cannot be read. The place may then be retired or half
// swapped. A damaged file is known only by its name, so the places inside this one cannot be looked up.
func (s *Store) checkRecord(k key) error {
	if len(s.damaged) == 0 {
		return nil
	}
	for outer := k; k.within(outer); outer.Name = filepath.Dir(outer.Name) {
		if err := s.damaged[outer.recordName()]; err != nil {
			return fmt.Errorf("the node cannot tell which copy of %v may be used, since %w; "+
				"repair it, or move it away if the copy in place is the right one, and restart the agent", k, err)
		}
		if outer.Name == filepath.Dir(outer.Name) {
			break
		}
	}
	return nil
}

// record returns a copy of a place's record, which is blank if it has none.
func (s *Store) record(k key) *record {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := record{Key: k}
	if stored := s.records[k]; stored != nil {
		r = *stored
	}
	return r.clone()
}

func (r record) clone() *record {
	spares := map[string]spare{}
	maps.Copy(spares, r.Spares)
	r.Spares, r.Swaps = spares, slices.Clone(r.Swaps)
	return &r
}

// allRecords returns the records themselves, which must not be changed.
func (s *Store) allRecords() []*record {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.records))
}

// save makes a record durable. The caller holds s.changing.
func (s *Store) save(r *record) error {
	path := filepath.Join(s.dir, r.Key.recordName())
	err := makeFolders(s.dir, 0o700)
	switch {
	case err != nil:
	case r.isBlank():
		err = os.RemoveAll(path)
	default:
		err = datadir.WriteJSON(path, r)
	}
	if err == nil {
		err = datadir.SyncFolder(s.dir)
	}
	if err != nil {
		return err
	}
	s.checkpoint()
	s.remember(r)
	return nil
}

func (s *Store) remember(r *record) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.records[r.Key] = r.clone(); r.isBlank() {
		delete(s.records, r.Key)
	}
}

func (r *record) isBlank() bool {
	return len(r.Spares)+len(r.Swaps) == 0 && r.Journal == nil && !r.Shell && r.Standing == standing{}
}

// update changes a place's record, unless change fails.
func (s *Store) update(k key, change func(*record) error) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	r, err := s.settled(k)
	if err != nil {
		return err
	}
	if err := change(r); err != nil {
		return err
	}
	return s.save(r)
}
