// Package hostsfile keeps a running container's hosts file current.
//
// The file is bind-mounted, so a rename would not be seen, and it is read at
// any moment, so it can never be truncated. Instead it is made of fixed-width
// lines that never move. A name's first line stays for as long as the name does.
package hostsfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
)

const (
	// width divides the page size, so that no line lies across two pages, or
	// across two of a resolver's reads.
	width = 512
	// addressWidth fits any address, so that a new one never shifts the name.
	addressWidth = 45
	maxName      = 253
	// maxSize bounds what a container can make the agent read, by writing to its file.
	maxSize = 32 << 20
)

// Entry gives a name one address.
type Entry struct {
	Name    string
	Address netip.Addr
}

// Localhost is what Docker starts every hosts file with.
var Localhost = []Entry{
	{"localhost", netip.MustParseAddr("127.0.0.1")},
	{"localhost", netip.IPv6Loopback()},
	{"ip6-localhost", netip.IPv6Loopback()},
	{"ip6-loopback", netip.IPv6Loopback()},
	{"ip6-localnet", netip.MustParseAddr("fe00::")},
	{"ip6-mcastprefix", netip.MustParseAddr("ff00::")},
	{"ip6-allnodes", netip.MustParseAddr("ff02::1")},
	{"ip6-allrouters", netip.MustParseAddr("ff02::2")},
}

func (e Entry) check() error {
	breaksLine := func(r rune) bool { return r == '#' || unicode.IsSpace(r) || unicode.IsControl(r) }
	if e.Name == "" || len(e.Name) > maxName || strings.ContainsFunc(e.Name, breaksLine) {
		return fmt.Errorf("%q is not a host name: it needs 1 to %d characters, with no space or #", e.Name, maxName)
	}
	if !e.Address.IsValid() || e.Address.Zone() != "" {
		return fmt.Errorf("the host %s needs an IP address without a zone", e.Name)
	}
	return nil
}

// line has no indent, which musl would not skip.
func (e Entry) line() []byte {
	line := bytes.Repeat([]byte{' '}, width)
	copy(line, e.Address.String())
	copy(line[addressWidth+1:], e.Name)
	line[width-1] = '\n'
	return line
}

// Update makes the file at path hold the entries, each name's addresses in the
// given order. It creates the file if need be, readable by every user. Lines
// that the container has added stay.
func Update(path string, entries []Entry) error {
	for _, e := range entries {
		if err := e.check(); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	return errors.Join(update(f, entries), f.Close())
}

// Copy starts the file at path anew with another's lines, which Update then
// leaves alone. No running container may have it. A missing file has no lines.
func Copy(path, from string) error {
	content, err := os.ReadFile(from)
	if err != nil && !os.IsNotExist(err) {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return os.WriteFile(path, content, 0o644)
}

func update(f *os.File, entries []Entry) error {
	// The umask may have taken bits from a new file.
	if err := f.Chmod(0o644); err != nil {
		return err
	}
	content, err := io.ReadAll(io.LimitReader(f, maxSize+1))
	if err != nil {
		return err
	}
	if len(content) > maxSize {
		return fmt.Errorf("%s has grown past %d MiB", f.Name(), maxSize>>20)
	}
	for _, w := range edit(content, entries) {
		if _, err := f.WriteAt(w.data, int64(w.offset)); err != nil {
			return err
		}
	}
	return nil
}

type write struct {
	offset int
	data   []byte
}

// edit returns the writes that make content hold the entries. The file is
// sound after each one, and every name that stays can be resolved.
func edit(content []byte, entries []Entry) []write {
	used, free := scan(content)
	var writes []write
	end := len(content)
	// take returns an unused line that lies after the given offset.
	take := func(after int) (offset int) {
		if i, _ := slices.BinarySearch(free, after); i < len(free) {
			offset = free[i]
			free = slices.Delete(free, i, i+1)
			return offset
		}
		if end == len(content) && end > 0 && (end%width != 0 || content[end-1] != '\n') {
			padding := bytes.Repeat([]byte{'\n'}, width-end%width)
			writes = append(writes, write{end, padding})
			end += len(padding)
		}
		end += width
		return end - width
	}

	for _, group := range byName(entries) {
		name := group[0].Name
		old := used[name]
		offsets := slices.Clone(old[:min(len(old), len(group))])
		used[name] = old[len(offsets):]
		if len(offsets) == 0 {
			offsets = append(offsets, take(0))
		}
		for len(offsets) < len(group) {
			offsets = append(offsets, take(offsets[0]))
		}
		slices.Sort(offsets)
		for i, offset := range offsets {
			line := group[i].line()
			if _, live := slices.BinarySearch(old, offset); !live {
				// The line is written as a comment, and then one byte brings it to life.
				writes = append(writes, write{offset, append([]byte{'#'}, line[1:]...)}, write{offset, line[:1]})
			} else if !bytes.Equal(content[offset:offset+width], line) {
				writes = append(writes, write{offset, line})
			}
		}
	}
	for _, offsets := range used {
		for _, offset := range offsets {
			writes = append(writes, write{offset, []byte{'#'}})
		}
	}
	return writes
}

// scan returns the offsets of the full-width lines: by name, and the comments.
func scan(content []byte) (used map[string][]int, free []int) {
	used = map[string][]int{}
	offset := 0
	for line := range bytes.Lines(content) {
		if len(line) == width && line[width-1] == '\n' {
			if line[0] == '#' {
				free = append(free, offset)
			} else {
				name := string(bytes.TrimSpace(line[addressWidth:]))
				used[name] = append(used[name], offset)
			}
		}
		offset += len(line)
	}
	return used, free
}

// byName groups entries in the order in which their names first appear.
func byName(entries []Entry) [][]Entry {
	var groups [][]Entry
	index := map[string]int{}
	for _, e := range entries {
		i, ok := index[e.Name]
		if !ok {
			i, index[e.Name] = len(groups), len(groups)
			groups = append(groups, nil)
		}
		groups[i] = append(groups[i], e)
	}
	return groups
}
