// Package tree describes a file or a folder as one blob, its manifest, which
// names the content of each file by digest.
//
// A manifest is the line "tug tree 1", then one record for each entry: first
// the root, named ".", then the others in the byte order of their paths.
//
//	d MODE PATH\0
//	f MODE SIZE DIGEST PATH\0
//	l PATH\0TARGET\0
//
// MODE is three octal digits. A tree has exactly one encoding, and it must never
// change: its digest is part of the config hash.
package tree

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strconv"
	"strings"

	"github.com/tugctl/tug/internal/blob"
)

// The limits of one tree.
const (
	// MaxSize is the most bytes in all its files.
	MaxSize = 256 << 20
	// MaxEntries is the most files, folders and links below its root.
	MaxEntries = 50_000
	// MaxManifest is the most bytes in its manifest.
	MaxManifest = 32 << 20

	maxPath   = 2048
	maxName   = 255
	maxTarget = 4095
)

const header = "tug tree 1\n"

// Kind is what an entry is.
type Kind byte

// The kinds, as a manifest writes them.
const (
	File   Kind = 'f'
	Folder Kind = 'd'
	Link   Kind = 'l'
)

// Entry is one file, folder or symbolic link.
type Entry struct {
	// Path is clean, has forward slashes, and starts from the root, which is ".".
	Path string
	Kind Kind
	// Mode is the permission bits of a file or folder.
	Mode fs.FileMode
	// Size and Digest describe a file's content.
	Size   int64
	Digest string
	// Target is a link's text. It may point anywhere, so it is never to be followed.
	Target string
}

// Tree is a root, which is a file or a folder, and all that is in it. A folder comes before its entries.
type Tree []Entry

// Digests lists the content of the tree's files, each once.
func (t Tree) Digests() (digests []string) {
	seen := map[string]bool{}
	for _, e := range t {
		if e.Kind == File && !seen[e.Digest] {
			seen[e.Digest], digests = true, append(digests, e.Digest)
		}
	}
	return digests
}

func (t Tree) encode() []byte {
	out := []byte(header)
	for _, e := range t {
		switch e.Kind {
		case Folder:
			out = fmt.Appendf(out, "d %03o %s\x00", e.Mode, e.Path)
		case File:
			out = fmt.Appendf(out, "f %03o %d %s %s\x00", e.Mode, e.Size, e.Digest, e.Path)
		case Link:
			out = fmt.Appendf(out, "l %s\x00%s\x00", e.Path, e.Target)
		}
	}
	return out
}

// Read is Parse for a blob of unknown size. It stops early if that is too large for a manifest.
func Read(r io.Reader) (Tree, error) {
	manifest, err := io.ReadAll(io.LimitReader(r, MaxManifest+1))
	if err != nil {
		return nil, err
	}
	return Parse(manifest)
}

// ErrInvalid means that a blob is not the manifest of a tree that is safe to unpack.
var ErrInvalid = errors.New("not a valid tree")

// Parse decodes a manifest. Every entry of the result lies inside the root,
// below nothing but folders, and the tree is within the limits.
func Parse(manifest []byte) (Tree, error) {
	t, err := decode(manifest)
	if err == nil {
		err = t.check()
	}
	if err == nil && !bytes.Equal(t.encode(), manifest) {
		err = errors.New("it is not in canonical form")
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	return t, nil
}

// decode takes a malformed number for zero, and leaves Parse to find that it encodes differently.
func decode(manifest []byte) (t Tree, err error) {
	if len(manifest) > MaxManifest {
		return nil, fmt.Errorf("its list of files is over %d MiB", MaxManifest>>20)
	}
	rest, ok := strings.CutPrefix(string(manifest), header)
	if !ok {
		return nil, fmt.Errorf("it does not start with %q", header)
	}
	until := func(end string) (field string) {
		field, rest, _ = strings.Cut(rest, end)
		return field
	}
	mode := func() fs.FileMode {
		bits, _ := strconv.ParseUint(until(" "), 8, 32)
		return fs.FileMode(bits)
	}
	for rest != "" {
		if len(t) > MaxEntries {
			return nil, fmt.Errorf("it has more than %d entries", MaxEntries)
		}
		switch kind := until(" "); kind {
		case "d":
			t = append(t, Entry{Kind: Folder, Mode: mode(), Path: until("\x00")})
		case "f":
			e := Entry{Kind: File, Mode: mode()}
			e.Size, _ = strconv.ParseInt(until(" "), 10, 64)
			e.Digest, e.Path = until(" "), until("\x00")
			t = append(t, e)
		case "l":
			t = append(t, Entry{Kind: Link, Path: until("\x00"), Target: until("\x00")})
		default:
			return nil, fmt.Errorf("an entry of kind %.10q is not a file, folder or link", kind)
		}
	}
	return t, nil
}

func (t Tree) check() error {
	if len(t) == 0 || t[0].Path != "." || t[0].Kind == Link {
		return errors.New("it does not start with a root file or folder")
	}
	folders := map[string]bool{}
	var size int64
	for i, e := range t {
		switch {
		case i > 0 && !staysInside(e.Path):
			return fmt.Errorf("%.200q is not a clean path inside its folder", e.Path)
		case len(e.Path) > maxPath || len(path.Base(e.Path)) > maxName:
			return fmt.Errorf("%.200q is too long: the limits are %d bytes a name and %d a path", e.Path, maxName, maxPath)
		case i > 1 && e.Path <= t[i-1].Path:
			return fmt.Errorf("%q is repeated or out of order", e.Path)
		case i > 0 && !folders[path.Dir(e.Path)]:
			return fmt.Errorf("%q lies below something that is not a folder", e.Path)
		case e.Mode != e.Mode.Perm():
			return fmt.Errorf("%q has mode %o, which is more than permissions", e.Path, e.Mode)
		case e.Kind == Link && (e.Target == "" || len(e.Target) > maxTarget):
			return fmt.Errorf("the link %q has a target of %d bytes", e.Path, len(e.Target))
		case e.Size < 0 || e.Size > MaxSize-size:
			return fmt.Errorf("the size of its files is not between 0 and %d MiB", MaxSize>>20)
		case e.Kind == File:
			if err := blob.CheckDigest(e.Digest); err != nil {
				return fmt.Errorf("%q: %w", e.Path, err)
			}
		}
		folders[e.Path], size = e.Kind == Folder, size+e.Size
	}
	return nil
}

// staysInside is fs.ValidPath less its demand for UTF-8, which Linux does not make of names.
func staysInside(name string) bool {
	for element := range strings.SplitSeq(name, "/") {
		if element == "" || element == "." || element == ".." {
			return false
		}
	}
	return true
}
