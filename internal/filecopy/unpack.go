package filecopy

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// ErrTruncated means that a stream lacks its end.
var ErrTruncated = errors.New("the tar stream is cut short")

var errOutside = errors.New("the stream has this entry, which lies outside what was asked for")

// Owner is a numeric user and group.
type Owner struct{ UID, GID int }

// Target is where a stream is unpacked. It must be closed.
type Target struct {
	// Owner gets all that is created. Nil leaves it to this process's user.
	Owner *Owner
	// Admit may refuse a path that is to be replaced, or created in a folder that exists.
	Admit func(resolved string) error
	// Await is called before every change to the disk, and may hold it back.
	Await func()

	place place
	// mayBeLink allows the target itself to become a link.
	mayBeLink bool
}

// FindTarget looks a path up, and follows a link at its end.
func FindTarget(files FileSystem, typed string) (*Target, error) {
	p, err := find(files, typed, func(fs.FileInfo) bool { return true })
	return &Target{Admit: func(string) error { return nil }, Await: func() {}, place: p, mayBeLink: true}, err
}

// FindLocalTarget is FindTarget for this machine, where a link may have come with an earlier copy. So a link to a file
// is replaced and not followed, and the target never becomes a link.
func FindLocalTarget(typed string) (*Target, error) {
	p, err := find(Local{}, typed, fs.FileInfo.IsDir)
	return &Target{Admit: func(string) error { return nil }, Await: func() {}, place: p}, err
}

// Close lets go of the target.
func (t *Target) Close() { t.place.folder.Close() }

// Unpack reads a stream to its end, and only then gives the entries their final names. Each entry must be the file or
// folder with that name or lie in it, unless the name is Contents. Folders that exist keep their owners and modes.
func (t *Target) Unpack(r io.Reader, name string) (Skipped, error) {
	u := &unpacker{Target: t, name: name, stage: newStage(t), buffer: make([]byte, bufferSize)}
	defer u.stage.discard()
	if err := u.read(r); err != nil {
		return u.skipped, err
	}
	return u.skipped, u.stage.commit()
}

type unpacker struct {
	*Target
	name    string
	stage   *stage
	buffer  []byte
	skipped Skipped
}

func (u *unpacker) read(r io.Reader) error {
	// The tar reader takes a stream that ends between two entries for a whole one.
	stream := tar.NewReader(unending{r})
	for empty := true; ; empty = false {
		header, err := stream.Next()
		switch {
		case errors.Is(err, io.EOF) && empty && u.name != Contents:
			return ErrTruncated
		case errors.Is(err, io.EOF):
			// The sender may still report a failure.
			_, err = io.Copy(io.Discard, r)
			return err
		case errors.Is(err, tar.ErrHeader):
			return errors.New("the stream is not in the tar format, or is damaged")
		case err != nil:
			return err
		}
		if err := u.add(header, stream); err != nil {
			return about(header.Name, err)
		}
	}
}

// unending fails where a reader would end.
type unending struct{ io.Reader }

func (r unending) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	switch {
	case !errors.Is(err, io.EOF):
		return n, err
	case n > 0:
		return n, nil
	}
	return 0, ErrTruncated
}

// locate turns a name in the stream into the parts of a path from the target's open folder.
func (u *unpacker) locate(name string) ([]string, error) {
	parts := slices.DeleteFunc(strings.Split(name, "/"), func(part string) bool { return part == "" || part == "." })
	leaves := func(part string) bool {
		return !filepath.IsLocal(part) || strings.ContainsRune(part, filepath.Separator)
	}
	switch {
	case strings.HasPrefix(name, "/") || slices.ContainsFunc(parts, leaves):
		return nil, errOutside
	case u.name != Contents && (len(parts) == 0 || parts[0] != u.name):
		return nil, errOutside
	case len(parts) > maxDepth:
		return nil, errTooDeep
	case u.place.name == ".":
		return parts, nil
	case u.name != Contents:
		parts = parts[1:]
	}
	return append([]string{u.place.name}, parts...), nil
}

func (u *unpacker) add(header *tar.Header, content io.Reader) error {
	if header.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	parts, err := u.locate(header.Name)
	if err != nil {
		return err
	}
	// No setuid, setgid or sticky bit gets through.
	mode := fs.FileMode(header.Mode).Perm()
	isTarget := len(parts) == 0 || len(parts) == 1 && u.place.name != "."
	switch {
	case header.Typeflag == tar.TypeDir:
		return u.stage.addFolder(parts, mode, header.ModTime)
	case isTarget && u.name == Contents:
		return errors.New("the stream was to hold a folder")
	case isTarget && u.place.mustBeFolder:
		return fmt.Errorf("there is no folder %s to copy it into", filepath.Join(u.place.at, u.place.name))
	case isTarget && header.Typeflag == tar.TypeSymlink && !u.mayBeLink:
		return fmt.Errorf("it is a link to %.500s; copy what it leads to with -L, or name a folder to put the link in", header.Linkname)
	}
	switch header.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse:
		return u.stage.addEntry(parts, func(in folder, name string) error {
			return u.writeFile(in.root, name, mode, header, content)
		})
	case tar.TypeSymlink:
		return u.stage.addEntry(parts, func(in folder, name string) error {
			if err := in.root.Symlink(header.Linkname, name); err != nil || u.Owner == nil {
				return err
			}
			return in.root.Lchown(name, u.Owner.UID, u.Owner.GID)
		})
	case tar.TypeLink:
		return u.addHardLink(parts, header.Linkname)
	}
	u.skipped.add(header.Name)
	return nil
}

func (u *unpacker) writeFile(in *os.Root, name string, mode fs.FileMode, header *tar.Header, content io.Reader) error {
	file, err := in.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.CopyBuffer(awaiting{file, u.Await}, content, u.buffer)
	if err == nil && u.Owner != nil {
		err = file.Chown(u.Owner.UID, u.Owner.GID)
	}
	if err == nil {
		err = file.Chmod(mode | 0o400)
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return in.Chtimes(name, header.ModTime, header.ModTime)
}

type awaiting struct {
	w     io.Writer
	await func()
}

func (a awaiting) Write(p []byte) (int, error) {
	a.await()
	return a.w.Write(p)
}

// addHardLink links only to a file that this stream has brought.
func (u *unpacker) addHardLink(parts []string, to string) error {
	var original string
	toParts, err := u.locate(to)
	if err == nil {
		original, err = u.stage.fileAt(toParts)
	}
	if err != nil {
		return fmt.Errorf("it is a hard link to %.500s, which is no earlier file of the stream", to)
	}
	return u.stage.addEntry(parts, func(in folder, name string) error {
		return u.place.folder.Link(original, filepath.Join(in.path, name))
	})
}
