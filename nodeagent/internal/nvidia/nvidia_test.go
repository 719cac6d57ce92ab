package nvidia

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tugctl/tug/internal/model"
)

func TestNamesBecomeKinds(t *testing.T) {
	for name, want := range map[string]string{
		"NVIDIA A100-SXM4-80GB":          "a100 sxm",
		"NVIDIA A100 80GB PCIe":          "a100 pcie",
		"NVIDIA H100 80GB HBM3":          "h100 sxm",
		"NVIDIA H200":                    "h200 sxm",
		"NVIDIA H200 NVL":                "h200 pcie",
		"NVIDIA GeForce RTX 4090":        "rtx4090 pcie",
		"NVIDIA GeForce RTX 3090 Ti":     "rtx3090ti pcie",
		"NVIDIA RTX 6000 Ada Generation": "rtx6000ada pcie",
		"NVIDIA RTX A6000":               "rtxa6000 pcie",
		"NVIDIA A10G":                    "a10g pcie",
		"Quadro RTX 8000":                "rtx8000 pcie",
		"Tesla V100-SXM2-16GB":           "v100 sxm",
	} {
		if got := model.DescribeGPU(kindOf(name)); got != "nvidia "+want {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
}

func TestDetect(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	if gpus, err := Detect(t.Context()); gpus != nil || err != nil {
		t.Errorf("without nvidia-smi: %v, %v", gpus, err)
	}
	install := func(script string) {
		if err := os.WriteFile(filepath.Join(dir, "nvidia-smi"), []byte("#!/bin/sh\n"+script), 0o755); err != nil {
			t.Fatal(err)
		}
	}

	install("echo 'WARNING: one, two, three'; echo 'GPU-1a-2b, 15360, Tesla T4'; echo 'GPU-3c, [N/A], NVIDIA GB10'")
	gpus, err := Detect(t.Context())
	var got []string
	for _, gpu := range gpus {
		got = append(got, gpu.GetId()+" "+model.DescribeGPU(gpu.GetKind()))
	}
	if want := "GPU-1a-2b nvidia t4 15 GiB pcie; GPU-3c nvidia gb10 pcie"; err != nil || strings.Join(got, "; ") != want {
		t.Errorf("got %q and %v, want %s", got, err, want)
	}

	install("echo 'no driver'; exit 9")
	if _, err := Detect(t.Context()); err == nil || !strings.Contains(err.Error(), "no driver") {
		t.Errorf("with a broken driver: %v", err)
	}
}
