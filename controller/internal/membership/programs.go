package membership

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/internal/wait"
)

// programsInterval is how often a controller looks for a change of its restic.
const programsInterval = 10 * time.Second

// ReportPrograms keeps this controller's record current about its restic, until ctx ends.
func (m *Members) ReportPrograms(ctx context.Context) {
	for wait.Sleep(ctx, programsInterval) {
		current, problem := m.Now().Membership, m.restic.Problem()
		record := proto.CloneOf(current.Controller(m.self.Id))
		if record == nil || record.Removed || record.JoiningSince != nil || record.ResticProblem == problem {
			continue
		}
		record.ResticProblem = problem
		attempt, cancel := context.WithTimeout(ctx, quorumTimeout)
		_ = m.store.RegisterController(attempt, current, record) // The next round tries again.
		cancel()
	}
}
