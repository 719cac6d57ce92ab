package cluster

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/tugctl/tug/internal/wait"
)

const (
	// A Dictation asks for recordsPerCall records at each dictationTick, which makes 1,000 a second.
	recordsPerCall = 10
	dictationTick  = 10 * time.Millisecond
)

// Dictation keeps an images.Scribe writing, on whichever of some nodes has it on port 8080.
type Dictation struct {
	c     *Cluster
	nodes []*Node

	mu sync.Mutex
	// acknowledged counts the records, and at is the index of the node that is called next.
	acknowledged, at int
	lastAnswer       time.Time
	longestGap       time.Duration
}

// Dictate calls from the first host until the test ends.
func (c *Cluster) Dictate(nodes ...*Node) *Dictation {
	d := &Dictation{c: c, nodes: nodes}
	ctx, cancel := context.WithCancel(c.t.Context())
	var calling sync.WaitGroup
	calling.Go(func() {
		for next := time.Now(); wait.Sleep(ctx, time.Until(next)); d.call() {
			next = time.Now().Add(dictationTick)
		}
	})
	c.t.Cleanup(func() {
		cancel()
		calling.Wait()
	})
	return d
}

func (d *Dictation) url(from, to int) string {
	return fmt.Sprintf("http://%s:8080/?from=%d&to=%d", d.nodes[d.at].Address, from, to)
}

func (d *Dictation) call() {
	d.mu.Lock()
	defer d.mu.Unlock()
	client := d.c.Nodes[0].HTTPClient()
	// A container that is stopping may leave a connection unanswered.
	client.Timeout = 250 * time.Millisecond
	response, err := client.Post(d.url(d.acknowledged, d.acknowledged+recordsPerCall), "", nil)
	if err == nil {
		response.Body.Close()
	}
	if err != nil || response.StatusCode != http.StatusOK {
		d.at = (d.at + 1) % len(d.nodes)
		return
	}
	if !d.lastAnswer.IsZero() {
		d.longestGap = max(d.longestGap, time.Since(d.lastAnswer))
	}
	d.acknowledged, d.lastAnswer = d.acknowledged+recordsPerCall, time.Now()
}

// Check waits until a node has taken a further write, and fails the test unless it has every acknowledged record.
// It returns the longest time between two acknowledgements since the last Check.
func (d *Dictation) Check(on *Node) (longestGap time.Duration) {
	d.c.t.Helper()
	began := time.Now()
	d.c.Eventually("a write on "+on.Name, func() error {
		d.mu.Lock()
		defer d.mu.Unlock()
		if d.nodes[d.at] != on || d.lastAnswer.Before(began) || time.Since(d.lastAnswer) > 2*dictationTick {
			return fmt.Errorf("the last of %d was at %v", d.acknowledged, d.lastAnswer)
		}
		longestGap = d.longestGap
		// The call after those may have been carried out with no answer, over the oldest records.
		if _, err := d.c.Request(d.c.Nodes[0], http.MethodPost, d.url(d.acknowledged, d.acknowledged+recordsPerCall), ""); err != nil {
			return err
		}
		d.acknowledged += recordsPerCall
		if _, err := d.c.Request(d.c.Nodes[0], http.MethodGet, d.url(0, d.acknowledged), ""); err != nil {
			d.c.t.Fatalf("on %s: %v", on.Name, err)
		}
		d.lastAnswer, d.longestGap = time.Now(), 0
		return nil
	})
	return longestGap
}

// MountSource returns the folder on a node that a service's only container mounts at /data.
func (c *Cluster) MountSource(n *Node, project, service string) string {
	c.t.Helper()
	for _, mount := range c.Container(n, project, service).Mounts {
		if mount.Destination == "/data" {
			return mount.Source
		}
	}
	c.t.Fatalf("%s has no mount at /data", service)
	return ""
}
