package api

import (
	"bufio"
	"compress/gzip"
	"encoding/json"
	"io"
	"time"

	"github.com/klauspost/compress/zstd"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/blob"
)

const (
	maxImageConfig = 16 << 20
	// maxUnpacked bounds the work that a small upload can cause.
	maxUnpacked = 64 << 30

	zstdMagic = "\x28\xb5\x2f\xfd"
)

// checkLayers holds a limited caller's images to the layers that it has sent. Docker
// does not read a layer that it has already, so a config alone could name another project's.
func (b *backend) checkLayers(who caller, project *tugv1.Project) error {
	if !who.limited() {
		return nil
	}
	for _, service := range project.Services {
		for _, delivery := range service.Deliveries {
			if ok, err := b.hasItsLayers(delivery); err != nil {
				return err
			} else if !ok {
				return status.Errorf(codes.InvalidArgument, "%s: its image's layers are not those that its config lists; build or pull it again", service.Name)
			}
		}
	}
	return nil
}

// imageConfig is what the controller reads of an image's config.
type imageConfig struct {
	Created string `json:"created"`
	RootFS  struct {
		DiffIDs []string `json:"diff_ids"`
	} `json:"rootfs"`
}

// configOf returns nil for a config that is malformed.
func (b *backend) configOf(delivery *tugv1.Delivery) (config *imageConfig, err error) {
	err = b.blobs.Read(delivery.ConfigDigest, func(_ int64, content io.Reader) error {
		text, err := io.ReadAll(io.LimitReader(content, maxImageConfig))
		if json.Unmarshal(text, &config) != nil {
			config = nil
		}
		return err
	})
	return config, err
}

// imagesCreated returns when the images that travelled were built, as far as that can be read.
func (b *backend) imagesCreated(services []*tugv1.Service) map[string]*timestamppb.Timestamp {
	times := map[string]*timestamppb.Timestamp{}
	for _, service := range services {
		for _, delivery := range service.Deliveries {
			if config, _ := b.configOf(delivery); config != nil {
				if created, err := time.Parse(time.RFC3339Nano, config.Created); err == nil {
					times[delivery.ConfigDigest] = timestamppb.New(created)
				}
			}
		}
	}
	return times
}

func (b *backend) hasItsLayers(delivery *tugv1.Delivery) (bool, error) {
	config, err := b.configOf(delivery)
	if err != nil || config == nil || len(config.RootFS.DiffIDs) != len(delivery.Layers) {
		return false, err
	}
	for i, listed := range config.RootFS.DiffIDs {
		// Docker's classic store saves layers unpacked, so most need no reading.
		layer := delivery.Layers[i]
		if known, _ := b.keyring.unpacked.Load(layer); layer == listed || known == listed {
			continue
		}
		var found string
		err := b.blobs.Read(layer, func(_ int64, content io.Reader) error {
			found = unpackedDigest(content)
			_, err := io.Copy(io.Discard, content) // This tells a damaged blob from a wrong one.
			return err
		})
		if err != nil || found == "" || found != listed {
			return false, err
		}
		b.keyring.unpacked.Store(layer, found)
	}
	return true, nil
}

// unpackedDigest returns the digest of what a compressed layer holds, or "" if it is not one.
func unpackedDigest(layer io.Reader) string {
	packed := bufio.NewReader(layer)
	var content io.Reader
	if magic, _ := packed.Peek(len(zstdMagic)); string(magic) == zstdMagic {
		decoder, err := zstd.NewReader(packed, zstd.WithDecoderConcurrency(1))
		if err != nil {
			return ""
		}
		defer decoder.Close()
		content = decoder
	} else {
		decoder, err := gzip.NewReader(packed)
		if err != nil {
			return ""
		}
		content = decoder
	}
	digest, size, err := blob.DigestOf(io.LimitReader(content, maxUnpacked))
	if err != nil || size == maxUnpacked {
		return ""
	}
	return digest
}
