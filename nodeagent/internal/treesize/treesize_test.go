package treesize

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestASizeAgreesWithDu(t *testing.T) {
	dir, outside := t.TempDir(), t.TempDir()
	must(t, os.WriteFile(outside+"/large", make([]byte, 1<<20), 0o600))
	must(t, os.Symlink(outside, dir+"/link"))
	must(t, os.Mkdir(dir+"/many", 0o700))
	for i := range namesAtOnce + 1 {
		must(t, os.WriteFile(fmt.Sprintf("%s/many/%d", dir, i), []byte("x"), 0o600))
	}
	must(t, os.WriteFile(dir+"/file", make([]byte, 64<<10), 0o600))
	must(t, os.Link(dir+"/file", dir+"/many/twin"))
	must(t, os.WriteFile(dir+"/sparse", nil, 0o600))
	must(t, os.Truncate(dir+"/sparse", 1<<30))

	out, err := exec.Command("du", "-sB1", dir).Output()
	must(t, err)
	size, err := Measure(t.Context(), dir, time.Hour)
	must(t, err)
	if want := strings.Fields(string(out))[0]; fmt.Sprint(size.Bytes) != want || size.Partial {
		t.Errorf("got %+v, and du %s", size, want)
	}
	if size, err := Measure(t.Context(), outside+"/large", time.Hour); err != nil || size.Bytes == 0 {
		t.Errorf("a single file has %+v, %v", size, err)
	}
	if _, err := Measure(t.Context(), dir+"/absent", time.Hour); !os.IsNotExist(err) {
		t.Errorf("a missing folder gives %v", err)
	}
}

func TestAWalkIsBounded(t *testing.T) {
	dir := t.TempDir()
	must(t, os.MkdirAll(filepath.Join(dir, strings.Repeat("d/", maxDepth)), 0o700))
	if size, err := Measure(t.Context(), dir, time.Hour); err != nil || !size.Partial {
		t.Errorf("a deep tree gives %+v, %v", size, err)
	}
	if size, err := Measure(t.Context(), dir+"/d", time.Hour); err != nil || size.Partial {
		t.Errorf("one level less gives %+v, %v", size, err)
	}
	if size, err := Measure(t.Context(), dir+"/d", 0); err != nil || !size.Partial {
		t.Errorf("with no time, it gives %+v, %v", size, err)
	}
}
