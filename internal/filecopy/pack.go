package filecopy

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"time"
)

const (
	// bufferSize is how much of a file is read or written at once.
	bufferSize = 256 << 10
	// namesAtOnce is how much of a folder is listed at once.
	namesAtOnce = 1024
)

// ErrSpecial means that something is no ordinary file, folder or link.
var ErrSpecial = errors.New("it is no ordinary file, folder or link")

// Source is a file or a folder to pack. It must be closed.
type Source struct {
	// Open opens a file or a folder for reading. What it refuses with ErrSpecial is left out.
	Open func(folder *os.Root, name string) (*os.File, error)
	// Name is that of the stream.
	Name string

	place place
}

// FindSource looks a path up. Without followLink, a link is packed as a link.
func FindSource(files FileSystem, typed string, followLink bool) (*Source, error) {
	p, err := find(files, typed, func(fs.FileInfo) bool { return followLink })
	if err != nil {
		return nil, err
	}
	if _, err := p.folder.Lstat(p.name); err != nil {
		p.folder.Close()
		return nil, about(typed, err)
	}
	name := NameOf(filepath.ToSlash(typed[len(filepath.VolumeName(typed)):]))
	return &Source{Open: (*os.Root).Open, Name: name, place: p}, nil
}

// Close lets go of the source.
func (s *Source) Close() { s.place.folder.Close() }

// Pack writes the source as a tar stream, which has its end marker only if the error is nil.
// A file that grows meanwhile is packed up to the size that it had when it was opened.
func (s *Source) Pack(w io.Writer) (Skipped, error) {
	p := &packer{open: s.Open, out: tar.NewWriter(w), buffer: make([]byte, bufferSize)}
	if err := p.add(s.place.folder, s.place.name, s.Name, 0); err != nil {
		return p.skipped, err
	}
	return p.skipped, p.out.Close()
}

type packer struct {
	open    func(*os.Root, string) (*os.File, error)
	out     *tar.Writer
	buffer  []byte
	skipped Skipped
}

// add packs an entry of a folder under the name as.
func (p *packer) add(folder *os.Root, name, as string, depth int) error {
	info, err := folder.Lstat(name)
	switch {
	case err != nil:
	case depth >= maxDepth:
		err = errTooDeep
	case info.IsDir():
		err = p.addFolder(folder, name, as, depth)
	case info.Mode().IsRegular():
		err = p.addFile(folder, name, as)
	case info.Mode().Type() == fs.ModeSymlink:
		var target string
		if target, err = folder.Readlink(name); err == nil {
			err = p.writeHeader(info, as, filepath.ToSlash(target))
		}
	default:
		err = ErrSpecial
	}
	_, worded := errors.AsType[entryError](err)
	switch {
	case err == nil || worded:
		return err
	case depth > 0 && errors.Is(err, ErrSpecial):
		p.skipped.add(as)
		return nil
	case depth > 0 && errors.Is(err, fs.ErrNotExist):
		return nil // It was deleted after its folder was listed.
	}
	return entryError{about(as, err)}
}

// entryError names its entry already.
type entryError struct{ error }

func (e entryError) Unwrap() error { return e.error }

func (p *packer) addFolder(parent *os.Root, name, as string, depth int) error {
	folder, err := OpenFolderIn(parent, name)
	if err != nil {
		return err
	}
	defer folder.Close()
	list, info, err := p.openEntry(folder, ".")
	if err != nil {
		return err
	}
	defer list.Close()
	if err := p.writeHeader(info, as+"/", ""); err != nil {
		return err
	}
	for {
		names, err := list.Readdirnames(namesAtOnce)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		for _, name := range names {
			if err := p.add(folder, name, path.Join(as, name), depth+1); err != nil {
				return err
			}
		}
	}
}

func (p *packer) addFile(folder *os.Root, name, as string) error {
	file, info, err := p.openEntry(folder, name)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := p.writeHeader(info, as, ""); err != nil {
		return err
	}
	copied, err := io.CopyBuffer(p.out, io.LimitReader(file, info.Size()), p.buffer)
	if err == nil && copied < info.Size() {
		return errors.New("it shrank while it was read; try again")
	}
	return err
}

func (p *packer) openEntry(folder *os.Root, name string) (*os.File, fs.FileInfo, error) {
	file, err := p.open(folder, name)
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	if err != nil {
		file.Close()
		return nil, nil, err
	}
	return file, info, nil
}

func (p *packer) writeHeader(info fs.FileInfo, as, linkTarget string) error {
	header, err := tar.FileInfoHeader(nameless{info}, linkTarget)
	if err != nil {
		return err
	}
	// The writer would round to the nearest second, which may lie ahead.
	header.Name, header.ModTime = as, header.ModTime.Truncate(time.Second)
	if runtime.GOOS == "windows" {
		header.Mode &^= 0o022 // Every file there seems to be everyone's to write.
	}
	return p.out.WriteHeader(header)
}

// nameless keeps this machine's names for users and groups out of a header.
type nameless struct{ fs.FileInfo }

func (nameless) Uname() (string, error) { return "", nil }
func (nameless) Gname() (string, error) { return "", nil }
