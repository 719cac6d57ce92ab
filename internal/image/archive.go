package image

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"sync"
	"time"

	"github.com/docker/docker/client"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/tugctl/tug/internal/blob"
	"github.com/tugctl/tug/internal/imagesource"
)

// maxJSON is the most bytes in a manifest or a config.
const maxJSON = 16 << 20

// archive is what docker save writes for one image, kept in a temporary file from its first use.
type archive struct {
	api       *client.Client
	id        string
	platforms []ocispec.Platform
	// dir is the best place for the file, since the temporary folder is often in memory.
	dir string
	// key names the image and platform in the cache.
	key string

	mu       sync.Mutex
	file     *os.File
	contents contents
	sections map[string]section
}

// section is where a file lies in an archive.
type section struct {
	part
	offset int64
}

func (s section) in(archive io.ReaderAt) io.Reader {
	return io.NewSectionReader(archive, s.offset, s.Size)
}

// save saves the image, unless it has done so already.
func (a *archive) save(ctx context.Context) (contents, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.file != nil {
		return a.contents, nil
	}
	stream, err := a.api.ImageSave(ctx, []string{a.id}, client.ImageSaveWithPlatforms(a.platforms...))
	if err != nil {
		return contents{}, err
	}
	defer stream.Close()
	file, err := temporary(a.dir)
	if err != nil {
		return contents{}, err
	}
	if a.contents, a.sections, err = readArchive(stream, file); err != nil {
		return contents{}, errors.Join(err, discard(file))
	}
	a.file = file
	return a.contents, nil
}

// open returns a blob of the saved image.
func (a *archive) open(digest string) (content io.Reader, ok bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	s, ok := a.sections[digest]
	return s.in(a.file), ok
}

func (a *archive) close() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	file := a.file
	if a.file = nil; file == nil {
		return nil
	}
	return discard(file)
}

func temporary(dir string) (*os.File, error) {
	_ = os.MkdirAll(dir, 0o700)
	file, err := os.CreateTemp(dir, "tug-image-")
	if err != nil {
		// A CI job's home is often read-only.
		if file, err = os.CreateTemp("", "tug-image-"); err != nil {
			return nil, err
		}
	}
	// Where an open file can lose its name, not even a killed process leaves it behind.
	_ = os.Remove(file.Name())
	return file, nil
}

func discard(file *os.File) error {
	defer os.Remove(file.Name())
	return file.Close()
}

// readArchive copies one image's archive to an empty file, and finds its blobs there. Every
// Docker writes a manifest.json, whatever its store and the layout of the rest.
func readArchive(stream io.Reader, file *os.File) (image contents, blobs map[string]section, err error) {
	files, err := index(stream, file)
	if err != nil {
		return contents{}, nil, err
	}
	decode := func(name string) *json.Decoder {
		return json.NewDecoder(io.LimitReader(files[path.Clean(name)].in(file), maxJSON))
	}
	var manifests []struct {
		Config string
		Layers []string
	}
	if err := decode("manifest.json").Decode(&manifests); err != nil || len(manifests) == 0 {
		return contents{}, nil, errors.New("its archive lists no image; build or pull it again")
	}
	blobs = map[string]section{}
	for _, name := range append([]string{manifests[0].Config}, manifests[0].Layers...) {
		s, ok := files[path.Clean(name)]
		if !ok {
			return contents{}, nil, fmt.Errorf("its archive lacks %q; build or pull it again", name)
		}
		blobs[s.Digest], image.Blobs = s, append(image.Blobs, s.part)
	}
	var config struct {
		ocispec.Platform
		Created string
	}
	if err := decode(manifests[0].Config).Decode(&config); err != nil {
		return contents{}, nil, fmt.Errorf("its config: %w", err)
	}
	image.Platform = config.Platform
	image.Created, _ = time.Parse(time.RFC3339Nano, config.Created)
	var listing ocispec.Index
	_ = decode(ocispec.ImageIndexFile).Decode(&listing) // Before Docker 25 there is none.
	image.Sources = imagesource.InIndex(listing)
	return image, blobs, nil
}

// index copies an archive to a file, and returns its files by name.
func index(stream io.Reader, file *os.File) (map[string]section, error) {
	files, links := map[string]section{}, map[string]string{}
	entries := tar.NewReader(io.TeeReader(stream, file))
	for {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		switch name := path.Clean(header.Name); header.Typeflag {
		case tar.TypeSymlink:
			// Before Docker 25, a layer that an image has twice.
			links[name] = path.Join(path.Dir(name), header.Linkname)
		case tar.TypeReg:
			var s section
			if s.offset, err = file.Seek(0, io.SeekCurrent); err != nil {
				return nil, err
			}
			if s.Digest, s.Size, err = blob.DigestOf(entries); err != nil {
				return nil, err
			}
			files[name] = s
		}
	}
	for name, target := range links {
		if s, ok := files[target]; ok {
			files[name] = s
		}
	}
	return files, nil
}
