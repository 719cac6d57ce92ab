package model

import (
	"math"
	"slices"
	"strconv"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// GPUKey identifies a GPU on its node.
type GPUKey struct {
	Vendor, ID string
}

// KeyOfGPU returns a GPU's key.
func KeyOfGPU(gpu *tugv1.Gpu) GPUKey {
	return GPUKey{gpu.GetKind().GetVendor(), gpu.GetId()}
}

// CountsGPUs reports whether a device request asks for a number of GPUs, and leaves open which.
func CountsGPUs(r *tugv1.DeviceRequest) bool {
	driver := r.GetDriver()
	return r.GetCount() > 0 && (driver == "nvidia" || driver == "amd" || driver == "" && slices.Contains(r.GetCapabilities(), "gpu"))
}

// DescribeGPU words a kind as in "nvidia a100 80 GiB sxm". It is empty for one that matches any.
func DescribeGPU(kind *tugv1.GpuKind) string {
	words := []string{kind.GetVendor(), kind.GetModel(), "", kind.GetInterface()}
	if kind.GetMemory() > 0 {
		words[2] = Bytes(kind.GetMemory())
	}
	return strings.Join(strings.Fields(strings.Join(words, " ")), " ")
}

// Bytes words a size as in "512 MiB" or "1.75 GiB".
func Bytes(n uint64) string {
	size, units := float64(n), []string{"B", "KiB", "MiB", "GiB", "TiB"}
	for size >= 1024 && len(units) > 1 {
		size, units = size/1024, units[1:]
	}
	return strconv.FormatFloat(math.Round(size*100)/100, 'f', -1, 64) + " " + units[0]
}

// Cores words millicores as a number of cores, as in "0.25".
func Cores(millicores uint64) string {
	return strconv.FormatFloat(float64(millicores)/1000, 'f', -1, 64)
}
