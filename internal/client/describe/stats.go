package describe

import (
	"fmt"
	"math"

	"github.com/docker/go-units"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/english"
)

// CPU gives cores as `docker stats` does, where one core is 100%.
func CPU(cores float32) string { return fmt.Sprintf("%.1f%%", cores*100) }

// Memory gives bytes in the binary units of limits and of `docker stats`.
func Memory(bytes uint64) string { return units.BytesSize(float64(bytes)) }

// Rate gives bytes a second.
func Rate(bytes float32) string { return english.Size(uint64(math.Round(float64(bytes)))) + "/s" }

// VolumeSize gives a volume's size, or says why it has none.
func VolumeSize(v *tugv1.VolumeStats) string {
	switch {
	case v.GetProblem() != "":
		return "unknown: " + v.GetProblem()
	case v.GetMeasuredAt() == nil:
		return "being measured"
	case v.GetPartial():
		return "at least " + english.Size(v.GetSize())
	}
	return english.Size(v.GetSize())
}
