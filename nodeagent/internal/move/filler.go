package move

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/datalink"
	"github.com/tugctl/tug/internal/english"
	"github.com/tugctl/tug/internal/volume"
	"github.com/tugctl/tug/internal/wait"
	"github.com/tugctl/tug/nodeagent/internal/copies"
	"github.com/tugctl/tug/nodeagent/internal/rsync"
)

const (
	// little is how many bytes a pass may bring for another not to be worth its time.
	little    = 8 << 20
	maxPasses = 8
	// restBetweenPasses applies once a fill has caught up, while the release is still busy with other services.
	restBetweenPasses = 3 * time.Second
	// placesAtOnce is how many places are copied at the same time.
	placesAtOnce = 4
	reserveEvery = 50 * time.Millisecond
	reportEvery  = 500 * time.Millisecond
)

// errFinal ends the early passes.
var errFinal = errors.New("the writers have been told to stop")

// Spares are the node's staged copies.
type Spares interface {
	Stage(ctx context.Context, project string, name *tugv1.Spare) (copies.Staged, error)
	Import(project string, name *tugv1.Spare, exported []byte) error
}

// Filler fills staged copies from another node. It keeps no record: after a restart it compares what it finds.
type Filler struct {
	Spares      Spares
	Credentials datalink.Credentials
	Patience    Patience
	Log         *slog.Logger
}

// fill is one run of a Fill.
type fill struct {
	*Filler
	project string
	order   *tugv1.Fill
	source  *source
	meter   *meter
	parts   []*part
}

// part is one place of a fill.
type part struct {
	spare  *tugv1.Spare
	staged copies.Staged
	copy   *rsync.Copy
	// need is what the copy lacked when it was last measured, and passed describes its latest pass.
	need   rsync.Size
	passed rsync.Stats
}

func (p *part) name() string { return volume.PlaceName(p.spare.GetPlace()) }

// held measures the copy. One that cannot be measured counts as empty, which asks for the most room.
func (p *part) held(ctx context.Context) rsync.Size {
	held, _ := rsync.Measure(ctx, p.staged.Path, nil)
	return held
}

// Fill copies while the service runs and, once final is closed and the source is quiet, makes the copies exact.
func (m *Filler) Fill(
	ctx context.Context, project string, _ *tugv1.NodePlan, order *tugv1.Fill,
	final <-chan struct{}, progress func(*tugv1.FillStatus),
) error {
	from := &source{
		peer: order.GetFrom(), prefix: prefixOf(project, order.GetId()),
		transport: datalink.NewTransport(m.Credentials, order.GetFrom()),
	}
	defer from.transport.CloseIdleConnections()
	f := &fill{Filler: m, project: project, order: order, source: from, meter: &meter{arrived: &from.arrived, report: progress}}
	if err := f.retry(ctx, m.Patience.Early, f.stage); err != nil {
		return err
	}

	var watching sync.WaitGroup
	defer watching.Wait()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	early, endEarly := context.WithCancelCause(ctx)
	defer endEarly(nil)
	watching.Go(func() { fail(f.watch(ctx)) })
	watching.Go(func() {
		select {
		case <-final:
			endEarly(errFinal)
		case <-ctx.Done():
		}
	})
	if err := f.keepUp(early); !errors.Is(err, errFinal) {
		return err
	}
	return f.retry(ctx, m.Patience.Last, f.finish)
}

func (f *fill) stage(ctx context.Context) error {
	for _, place := range f.order.GetPlaces()[len(f.parts):] {
		spare := &tugv1.Spare{Id: f.order.GetCopy(), Place: place}
		staged, err := f.Spares.Stage(ctx, f.project, spare)
		if err != nil {
			return err
		}
		f.parts = append(f.parts, &part{spare: spare, staged: staged, copy: rsync.NewRemote(f.source.tree(place), staged.Path)})
	}
	return nil
}

// watch reports progress until ctx ends, or until a disk is nearly full.
func (f *fill) watch(ctx context.Context) error {
	reserve, report := time.NewTicker(reserveEvery), time.NewTicker(reportEvery)
	defer reserve.Stop()
	defer report.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-report.C:
			f.meter.tick()
		case <-reserve.C:
			if err := checkReserve(f.parts); err != nil {
				return err
			}
		}
	}
}

// keepUp makes early passes until one fails for good, or ctx ends.
func (f *fill) keepUp(ctx context.Context) error {
	var previous uint64
	caughtUp, measured := false, false
	for passes := 1; ; passes++ {
		var brought uint64
		err := f.retry(ctx, f.Patience.Early, func(ctx context.Context) (err error) {
			if !measured {
				err = f.measure(ctx)
			}
			if err == nil {
				brought, err = f.pass(ctx)
			}
			measured = err == nil
			return err
		})
		if err != nil {
			return err
		}
		// A first pass has often proven little, however few bytes it brought.
		worthAnother := passes == 1 && f.passed().Copied > little || brought > little && (passes == 1 || brought < previous/4*3)
		previous, caughtUp = brought, caughtUp || !worthAnother || passes == maxPasses
		if !caughtUp {
			continue
		}
		// The last pass may bring as much again, and all of that may be new.
		growth := func(p *part) rsync.Size { return rsync.Size{Bytes: min(brought, p.passed.Copied)} }
		if passes == 1 {
			growth = func(*part) rsync.Size { return rsync.Size{} }
		}
		if err := checkRoom(f.parts, growth); err != nil {
			return err
		}
		f.meter.caughtUp()
		if !wait.Sleep(ctx, restBetweenPasses) {
			return context.Cause(ctx)
		}
	}
}

// measure finds out whether the data fits, before any of it is copied.
func (f *fill) measure(ctx context.Context) error {
	var held, total uint64
	for _, p := range f.parts {
		want, err := f.source.tree(p.spare.GetPlace()).Measure(ctx)
		if err != nil {
			return fmt.Errorf("measure %s: %w", p.name(), err)
		}
		have := p.held(ctx)
		p.need = rsync.Size{Bytes: want.Bytes - min(want.Bytes, have.Bytes), Files: want.Files - min(want.Files, have.Files)}
		held, total = held+want.Bytes-p.need.Bytes, total+want.Bytes
	}
	f.meter.measured(held, total)
	return checkRoom(f.parts, func(p *part) rsync.Size { return p.need })
}

// pass makes one early pass, and returns how many bytes it brought.
func (f *fill) pass(ctx context.Context) (brought uint64, err error) {
	return f.eachPart(ctx, "early", func(ctx context.Context, p *part) (err error) {
		if p.passed, err = p.copy.Pass(ctx); err != nil {
			return err
		}
		// What is flushed now need not be while the service is stopped.
		return p.copy.Flush(ctx)
	})
}

func (f *fill) finish(ctx context.Context) error {
	if err := f.source.confirm(ctx, callQuiet); err != nil {
		return err
	}
	_, err := f.eachPart(ctx, "last", func(ctx context.Context, p *part) (err error) {
		if p.passed, err = p.copy.Last(ctx); err != nil {
			return err
		}
		exported, err := f.source.sideData(ctx, p.spare.GetPlace())
		if err != nil {
			return err
		}
		return f.Spares.Import(f.project, p.spare, exported)
	})
	if err != nil {
		return err
	}
	// The listing's check cannot see a write through mmap.
	return f.source.confirm(ctx, callStillQuiet)
}

// eachPart runs a pass over every place, and returns how many bytes it brought.
func (f *fill) eachPart(ctx context.Context, kind string, pass func(context.Context, *part) error) (uint64, error) {
	began, before := time.Now(), f.source.arrived.Load()
	all, ctx := errgroup.WithContext(ctx)
	all.SetLimit(placesAtOnce)
	for _, p := range f.parts {
		all.Go(func() error {
			if err := pass(ctx, p); err != nil {
				return fmt.Errorf("copy %s: %w", p.name(), err)
			}
			return nil
		})
	}
	if err := all.Wait(); err != nil {
		return 0, err
	}
	stats, brought := f.passed(), f.source.arrived.Load()-before
	f.meter.measured(stats.Total, stats.Total)
	f.Log.Info("made a pass of a move", "project", f.project, "from", f.source.peer.GetNode(), "pass", kind,
		"compared", english.Size(stats.Copied), "received", english.Size(brought), "took", time.Since(began).Round(time.Millisecond))
	return brought, nil
}

func (f *fill) passed() (sum rsync.Stats) {
	for _, p := range f.parts {
		sum.Copied += p.passed.Copied
		sum.Total += p.passed.Total
	}
	return sum
}
