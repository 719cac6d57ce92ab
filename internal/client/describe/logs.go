package describe

import (
	"fmt"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// LogGap says which lines a message of a log says are missing, or returns "".
func LogGap(m *tugv1.LogsResponse) string {
	before := m.GetDroppedBefore().AsTime().Format(time.RFC3339)
	switch {
	case m.GetProblem() != "" && m.GetService() == "":
		return fmt.Sprintf("Cannot list the logs on %s: %s", m.GetNode(), m.GetProblem())
	case m.GetProblem() != "":
		return fmt.Sprintf("Cannot read %s on %s: %s", ReplicaName(m), m.GetNode(), m.GetProblem())
	case m.GetKeepsNone():
		return fmt.Sprintf("The agent of %s is too old to keep the logs of replaced containers; upgrade it", m.GetNode())
	case m.GetDroppedBefore() == nil:
		return ""
	case m.GetSlot() == 0:
		return fmt.Sprintf("Some logs of %s from before %s were dropped: %s had no room for them, or could not copy them",
			m.GetService(), before, m.GetNode())
	}
	return fmt.Sprintf("The lines of %s (release %d) from before %s were dropped: %s kept only the end of a long log",
		ReplicaName(m), m.GetRelease(), before, m.GetNode())
}
