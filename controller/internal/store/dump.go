package store

import (
	"context"
	"fmt"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/encoding/protojson"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// walk visits every key in order, all as of one revision.
func (s *Store) walk(ctx context.Context, visit func(key string, value []byte, leased bool) error) error {
	var revision int64
	for from := root; ; {
		page, err := s.client.Get(ctx, from, clientv3.WithRange(clientv3.GetPrefixRangeEnd(root)), clientv3.WithLimit(pageSize), clientv3.WithRev(revision))
		if err != nil {
			return fmt.Errorf("read from etcd: %w", err)
		}
		if revision == 0 {
			revision = page.Header.Revision
		}
		for _, kv := range page.Kvs {
			if err := visit(string(kv.Key), kv.Value, kv.Lease != 0); err != nil {
				return err
			}
			from = string(kv.Key) + "\x00"
		}
		if !page.More {
			return nil
		}
	}
}

// Dump is the lasting part of the state at one revision, and the blobs that it uses.
type Dump struct {
	Records []*tugv1.BackupRecord
	Cargo   model.Cargo
}

// Dump reads the state at once, so that a slow use of it cannot meet a compaction.
func (s *Store) Dump(ctx context.Context) (dump Dump, err error) {
	err = s.walk(ctx, func(key string, value []byte, leased bool) error {
		if leased || !lasting(key) {
			return nil
		}
		dump.Records = append(dump.Records, &tugv1.BackupRecord{Key: key, Value: value})
		return s.addCargo(&dump.Cargo, key, value)
	})
	return dump, err
}

// lasting reports whether a key means anything once today's controllers are gone.
func lasting(key string) bool {
	under := func(prefix string) bool { return strings.HasPrefix(key, prefix) }
	return under(root) && !under(electionPrefix+"/") && !under(tokensPrefix) && !under(root+"controllers/")
}

// Cargo returns all that the stored releases ship or deliver. It needs no term.
func (s *Store) Cargo(ctx context.Context) (cargo model.Cargo, err error) {
	err = s.walk(ctx, func(key string, value []byte, _ bool) error { return s.addCargo(&cargo, key, value) })
	return cargo, err
}

// addCargo fails at a newer schema, which could use blobs in ways that this build does not see.
func (s *Store) addCargo(cargo *model.Cargo, key string, value []byte) error {
	if key == clusterKey {
		_, err := decodeCluster(value)
		return err
	}
	path, ok := strings.CutPrefix(key, projectsPrefix)
	if _, item, _ := strings.Cut(path, "/"); !ok || !strings.HasPrefix(item, kindDefinition+"/") {
		return nil
	}
	record, project := &tugv1.DefinitionRecord{}, &tugv1.Project{}
	err := protojson.Unmarshal(value, record)
	if err == nil {
		err = s.open(key, record.SealedProject, project)
	}
	if err != nil {
		return fmt.Errorf("%w: %s: %w", ErrUnreadable, key, err)
	}
	more := model.CargoOf(project)
	cargo.Trees, cargo.Images = append(cargo.Trees, more.Trees...), append(cargo.Images, more.Images...)
	return nil
}
