package move

import (
	"strings"
	"sync"
	"sync/atomic"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// flowing is more than a failing attempt's answers usually add up to.
const flowing = 1 << 20

// meter reports a fill's status whenever it changes.
type meter struct {
	arrived *atomic.Uint64
	report  func(*tugv1.FillStatus)

	mu sync.Mutex
	// held is how much of total the copies had when arrived was at mark.
	held, mark, total uint64
	state             tugv1.FillState
	problem           string
	// failedAt is what arrived was when the problem arose.
	failedAt uint64
	reported *tugv1.FillStatus
}

func (m *meter) change(apply func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	apply()
	arrived := m.arrived.Load()
	if arrived > m.failedAt+flowing {
		m.problem = ""
	}
	status := &tugv1.FillStatus{State: m.state, Done: min(m.held+arrived-m.mark, m.total), Total: m.total, Problem: m.problem}
	if !proto.Equal(status, m.reported) {
		m.reported = status
		m.report(proto.CloneOf(status))
	}
}

func (m *meter) tick() { m.change(func() {}) }

func (m *meter) measured(held, total uint64) {
	m.change(func() { m.held, m.mark, m.total = held, m.arrived.Load(), total })
}

func (m *meter) caughtUp() { m.change(func() { m.state = tugv1.FillState_FILL_STATE_CAUGHT_UP }) }

func (m *meter) recovered() { m.change(func() { m.problem = "" }) }

// failed takes back caughtUp, so that no service is stopped for a copy that cannot be finished.
func (m *meter) failed(err error) {
	m.change(func() {
		m.state, m.failedAt = tugv1.FillState_FILL_STATE_UNSPECIFIED, m.arrived.Load()
		m.problem = strings.ToValidUTF8(err.Error(), "?")
	})
}
