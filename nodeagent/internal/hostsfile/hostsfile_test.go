package hostsfile

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
)

// resolve reads a hosts file as a resolver does, a page at a time.
func resolve(r io.Reader) map[string][]string {
	hosts := map[string][]string{}
	for lines := bufio.NewScanner(r); lines.Scan(); {
		line, _, _ := strings.Cut(lines.Text(), "#")
		if fields := strings.Fields(line); len(fields) > 1 {
			for _, name := range fields[1:] {
				hosts[name] = append(hosts[name], fields[0])
			}
		}
	}
	return hosts
}

func meaning(entries []Entry) map[string][]string {
	hosts := map[string][]string{}
	for _, e := range entries {
		hosts[e.Name] = append(hosts[e.Name], e.Address.String())
	}
	return hosts
}

func entry(name, address string) Entry { return Entry{name, netip.MustParseAddr(address)} }

func TestEveryWriteLeavesASoundFile(t *testing.T) {
	names := rapid.SampledFrom([]string{"a", "db", "db.shop.tug", "web", strings.Repeat("x", maxName)})
	addresses := rapid.SampledFrom([]string{"10.0.0.9", "10.0.0.10", "192.168.100.200", "::1", "fd00:1111:2222:3333:4444:5555:6666:7777"})
	entries := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) Entry { return entry(names.Draw(t, "name"), addresses.Draw(t, "address")) }), 0, 12)
	rapid.Check(t, func(t *rapid.T) {
		var content []byte
		var before map[string][]string
		peak := 0
		for _, want := range rapid.SliceOfN(entries, 1, 30).Draw(t, "updates") {
			after := meaning(want)
			for _, w := range edit(content, want) {
				content = append(content, make([]byte, max(0, w.offset+len(w.data)-len(content)))...)
				copy(content[w.offset:], w.data)
				got := resolve(bytes.NewReader(content))
				for name := range before {
					if after[name] != nil && got[name] == nil {
						t.Fatalf("%s does not resolve for a moment", name)
					}
				}
				for name, list := range got {
					for _, address := range list {
						if !slices.Contains(before[name], address) && !slices.Contains(after[name], address) {
							t.Fatalf("%s resolves to %s for a moment", name, address)
						}
					}
				}
			}
			if diff := cmp.Diff(after, resolve(bytes.NewReader(content))); diff != "" {
				t.Fatal(diff)
			}
			if again := edit(content, want); len(again) > 0 {
				t.Fatalf("a repeat makes %d writes", len(again))
			}
			before, peak = after, max(peak, len(want))
			if lines := len(content) / width; lines > 4*peak {
				t.Fatalf("%d lines for at most %d entries", lines, peak)
			}
		}
	})
}

func TestReadersAlwaysFindAName(t *testing.T) {
	path := filepath.Join(t.TempDir(), "hosts")
	update := func(round int) {
		entries := slices.Clone(Localhost)
		for i := range round % 7 {
			entries = append(entries, entry(fmt.Sprintf("guest%d", round+i), "10.1.0.1"))
		}
		for i := range 1 + round%3 {
			entries = append(entries, entry("db", fmt.Sprintf("10.0.0.%d", 1+(round+i)%9)))
		}
		if err := Update(path, entries); err != nil {
			t.Error(err)
		}
	}
	update(0)

	var reads atomic.Int64
	var readers sync.WaitGroup
	const enough = 3000
	for range 3 {
		readers.Go(func() {
			for reads.Add(1) < enough {
				f, err := os.Open(path)
				if err != nil {
					t.Error(err)
					continue
				}
				db := resolve(f)["db"]
				f.Close()
				if len(db) == 0 || !strings.HasPrefix(db[0], "10.0.0.") {
					t.Errorf("db resolves to %v", db)
				}
			}
		})
	}
	for round := 1; reads.Load() < enough; round++ {
		update(round)
	}
	readers.Wait()
	if info, err := os.Stat(path); err != nil || info.Size() > 40*width {
		t.Errorf("the file has not reused its lines: %v, %v", info, err)
	}
}

func TestUpdateKeepsTheFileAndWhatTheContainerAdded(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o077))
	path := filepath.Join(t.TempDir(), "hosts")
	if err := Update(path, []Entry{entry("db", "10.0.0.1")}); err != nil {
		t.Fatal(err)
	}
	mounted, err := os.OpenFile(path, os.O_RDWR|os.O_APPEND, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer mounted.Close()
	fmt.Fprint(mounted, "10.9.9.9 mine")
	if err := Update(path, []Entry{entry("db", "10.0.0.2"), entry("web", "10.0.0.3")}); err != nil {
		t.Fatal(err)
	}

	got := resolve(io.NewSectionReader(mounted, 0, maxSize))
	if want := map[string][]string{"db": {"10.0.0.2"}, "web": {"10.0.0.3"}, "mine": {"10.9.9.9"}}; !maps.EqualFunc(got, want, slices.Equal) {
		t.Errorf("got %v, want %v", got, want)
	}
	if info, _ := mounted.Stat(); info.Mode().Perm() != 0o644 || info.Size()%width != 0 {
		t.Errorf("mode %v, size %d", info.Mode(), info.Size())
	}
}

func TestNamesCannotBreakALine(t *testing.T) {
	for _, name := range []string{"", "a b", "a\n10.0.0.1\tb", "a#b", "a\x00", strings.Repeat("x", maxName+1)} {
		if err := Update(filepath.Join(t.TempDir(), "hosts"), []Entry{entry(name, "10.0.0.1")}); err == nil {
			t.Errorf("%q was accepted", name)
		}
	}
}
