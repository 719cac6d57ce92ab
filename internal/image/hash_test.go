package image

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

// BenchmarkHashFolder reads a context of 20,000 small files and 200 MB of large ones.
func BenchmarkHashFolder(b *testing.B) {
	dir, content := b.TempDir(), make([]byte, 1<<20)
	for i := range 20_200 {
		size := 2 << 10
		if i < 200 {
			size = len(content)
		}
		path := filepath.Join(dir, fmt.Sprint(i%500), fmt.Sprint(i))
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, content[:size], 0o644)); err != nil {
			b.Fatal(err)
		}
	}
	for b.Loop() {
		if _, err := (build{}).hashFolder(b.Context(), dir, []string{"."}, []string{"**/*.log"}); err != nil {
			b.Fatal(err)
		}
	}
}
