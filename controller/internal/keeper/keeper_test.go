package keeper

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// paced runs pace with backups that take a second.
type paced struct {
	changed  chan struct{}
	requests chan chan<- error

	mu      sync.Mutex
	began   []time.Duration
	failure error
}

func startPace(t *testing.T, age time.Duration) *paced {
	p, start := &paced{changed: make(chan struct{}, 1), requests: make(chan chan<- error)}, time.Now()
	go pace(t.Context(), start.Add(-age), p.changed, p.requests, func(context.Context) error {
		p.mu.Lock()
		p.began = append(p.began, time.Since(start))
		failure := p.failure
		p.mu.Unlock()
		time.Sleep(time.Second)
		return failure
	})
	return p
}

// expect lets time pass, and checks when the backups of that time began.
func (p *paced) expect(t *testing.T, passes time.Duration, want string) {
	t.Helper()
	time.Sleep(passes)
	p.mu.Lock()
	defer p.mu.Unlock()
	if got := fmt.Sprint(p.began); got != want {
		t.Errorf("backups began at %s, want %s", got, want)
	}
	p.began = nil
}

func (p *paced) ask() <-chan error {
	result := make(chan error, 1)
	go func() { p.requests <- result }()
	synctest.Wait()
	return result
}

func TestTheStateIsBackedUpDailyAndSoonAfterChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := startPace(t, 20*time.Hour)
		p.expect(t, 30*time.Hour, "[4h0m0s 28h0m0s]")
		for range 60 {
			p.changed <- struct{}{}
			time.Sleep(3 * time.Second)
		}
		p.expect(t, time.Hour, "[30h0m10s 30h2m11s 30h4m12s]")
	})
}

func TestARequestGetsABackupThatBeginsAfterIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := startPace(t, 0)
		results := []<-chan error{p.ask(), p.ask(), p.ask()}
		for _, result := range results {
			if err := <-result; err != nil {
				t.Error(err)
			}
		}
		p.expect(t, 0, "[0s 1s]")
	})
}

func TestAFailedBackupIsTriedAgainLessAndLessOften(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := startPace(t, 0)
		p.failure = errors.New("no route")
		if err := <-p.ask(); !errors.Is(err, p.failure) {
			t.Errorf("got %v", err)
		}
		p.changed <- struct{}{}
		p.expect(t, 15*time.Minute, "[0s 2m1s 6m2s 14m3s]")
	})
}

func TestARemovalGivesWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var turns turns
		var happened []string
		go func() {
			_ = turns.remove(t.Context(), "shop", func(ctx context.Context) error {
				<-ctx.Done()
				time.Sleep(time.Second)
				happened = append(happened, context.Cause(ctx).Error())
				return nil
			})
		}()
		synctest.Wait()
		turns.use("blog")()
		happened = append(happened, "blog is used")
		done := turns.use("shop")
		happened = append(happened, "shop is used")
		remove := func(context.Context) error {
			happened = append(happened, "removed")
			return nil
		}
		happened = append(happened, fmt.Sprint(turns.remove(t.Context(), "shop", remove)))
		done()
		_ = turns.remove(t.Context(), "shop", remove)
		if want := []string{"blog is used", errGaveWay.Error(), "shop is used", errGaveWay.Error(), "removed"}; !slices.Equal(happened, want) {
			t.Errorf("got %q", happened)
		}
	})
}
