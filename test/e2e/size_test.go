package e2e

import "os"

// sized returns how much a long test does: full under `make test FULL=1`, and else brief.
func sized(brief, full int) int {
	if os.Getenv("TUG_TEST_FULL") != "" {
		return full
	}
	return brief
}
