package journal

import (
	"bytes"
	"strconv"
	"sync"
	"time"

	"github.com/tugctl/tug/internal/wait"
)

const (
	// maxQueued bounds the bytes that wait for the disk. Beyond it each log may still queue ownQueue, so that a busy
	// log does not cost a quiet one its lines.
	maxQueued, ownQueue = 4 << 20, 4 << 10

	// After writing, the writer rests for restFactor times as long as that took, so that a busy one writes in batches.
	restFactor       = 50
	minRest, maxRest = 10 * time.Millisecond, time.Second

	// closeLimit is how long Close waits for the disk.
	closeLimit = 2 * time.Second
)

// A Writer adds lines to a store in the background. None of its methods but Close waits for the disk.
type Writer struct {
	store Store
	// wake says that there is work, and hurry that it should not wait for the end of a rest.
	wake, hurry   chan struct{}
	closing, done chan struct{}
	buffers       sync.Pool
	// unpruned is how much of the disk has been taken since the last pruning. Only run uses it and expiry.
	unpruned int64
	expiry   <-chan time.Time

	mu     sync.Mutex
	logs   map[string]*Log
	dirty  []*Log
	queued int
}

// A Log is where one owner's lines are added.
type Log struct {
	writer *Writer
	name   string

	// The writer's lock guards the rest.
	queue  *bytes.Buffer
	dirty  bool
	losses Losses
}

// Losses counts the lines that a log has dropped because the disk was slow or failed.
type Losses struct {
	// Total counts all since the log was opened, and Unnoted those that the log on disk does not mention yet.
	Total, Unnoted uint64
	// Err is why the last write failed, if it did.
	Err error
}

// NewWriter returns a writer, which must be closed.
func NewWriter(store Store) *Writer {
	w := &Writer{
		store: store, logs: map[string]*Log{}, buffers: sync.Pool{New: func() any { return &bytes.Buffer{} }},
		wake: make(chan struct{}, 1), hurry: make(chan struct{}, 1),
		closing: make(chan struct{}), done: make(chan struct{}),
	}
	go w.run()
	return w
}

// Open returns the log of a name, which must be a file's name.
func (w *Writer) Open(name string) *Log {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.logs[name] == nil {
		w.logs[name] = &Log{writer: w, name: name}
	}
	return w.logs[name]
}

// Close writes what is queued.
func (w *Writer) Close() {
	close(w.closing)
	select {
	case <-w.done:
	case <-time.After(closeLimit):
	}
}

// Add queues a line with the present time, or drops and counts it. A line feed would end the text, so it is cut there.
func (l *Log) Add(text []byte) {
	text, _, _ = bytes.Cut(text, []byte{'\n'})
	w := l.writer
	w.mu.Lock()
	defer w.mu.Unlock()
	if !l.dirty {
		l.dirty, l.queue, w.dirty = true, w.buffers.Get().(*bytes.Buffer), append(w.dirty, l)
		wait.Notify(w.wake)
	}
	before := l.queue.Len()
	if w.queued >= maxQueued && before >= ownQueue {
		l.losses.Total++
		l.losses.Unnoted++
		return
	}
	// Reading the clock under the lock keeps the lines in order.
	l.queue.Write(append(append(appendStamp(l.queue.AvailableBuffer(), textMark), text...), '\n'))
	if w.queued += l.queue.Len() - before; w.queued >= maxQueued/8 {
		wait.Notify(w.hurry)
	}
}

func appendStamp(line []byte, mark byte) []byte {
	return append(strconv.AppendInt(line, time.Now().UnixNano(), 10), mark)
}

// Losses returns what the log has dropped.
func (l *Log) Losses() Losses {
	l.writer.mu.Lock()
	defer l.writer.mu.Unlock()
	return l.losses
}

func (w *Writer) run() {
	defer close(w.done)
	for w.prune(); ; {
		select {
		case <-w.closing:
			w.flush()
			return
		case <-w.expiry:
			w.prune()
		case <-w.wake:
			start := time.Now()
			w.flush()
			select {
			case <-time.After(min(max(restFactor*time.Since(start), minRest), maxRest)):
			case <-w.hurry:
			case <-w.closing:
			}
		}
	}
}

func (w *Writer) prune() {
	w.unpruned, w.expiry = 0, nil
	if next := w.store.prune(); !next.IsZero() {
		w.expiry = time.After(time.Until(next))
	}
}

func (w *Writer) flush() {
	w.mu.Lock()
	dirty := w.dirty
	w.dirty = nil
	w.mu.Unlock()
	for _, l := range dirty {
		if w.write(l); w.unpruned >= w.store.pruneEvery() || w.unpruned > 0 && w.expiry == nil {
			w.prune()
		}
	}
}

// write empties a log's queue, and ends with a note of the lines that were dropped.
func (w *Writer) write(l *Log) {
	w.mu.Lock()
	queue, noted := l.queue, l.losses.Unnoted
	l.queue, l.dirty = nil, false
	size := queue.Len()
	if noted > 0 {
		queue.Write(append(strconv.AppendUint(appendStamp(nil, dropMark), noted, 10), '\n'))
	}
	w.mu.Unlock()

	written, taken, err := w.store.append(l.name, queue.Bytes())
	w.unpruned += taken
	lost := uint64(bytes.Count(queue.Bytes()[min(written, size):size], []byte{'\n'}))
	queue.Reset()
	w.buffers.Put(queue)

	w.mu.Lock()
	defer w.mu.Unlock()
	w.queued -= size
	l.losses.Total, l.losses.Unnoted, l.losses.Err = l.losses.Total+lost, l.losses.Unnoted+lost, err
	if err == nil {
		l.losses.Unnoted -= noted
	}
}
