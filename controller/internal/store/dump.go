package store

import (
	"context"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// Dump is the lasting part of the state at one revision, and the blobs that it uses.
type Dump struct {
	Records []*tugv1.BackupRecord
	Cargo   model.Cargo
}

// Dump reads the state at once, so that a slow use of it cannot meet a compaction.
func (s *Store) Dump(ctx context.Context) (dump Dump, err error) {
	err = s.walk(ctx, root, func(key string, value []byte, leased bool) error {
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
	return under(root) && !under(electionPrefix+"/") && !under(tokensPrefix) && !under(controllersPrefix)
}

// Cargo returns all that the stored releases ship or deliver. It needs no term.
func (s *Store) Cargo(ctx context.Context) (cargo model.Cargo, err error) {
	err = s.walk(ctx, root, func(key string, value []byte, _ bool) error { return s.addCargo(&cargo, key, value) })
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
	project, err := s.definition(key, value)
	if err != nil {
		return unreadable(key, err)
	}
	more := model.CargoOf(project)
	cargo.Trees, cargo.Images = append(cargo.Trees, more.Trees...), append(cargo.Images, more.Images...)
	return nil
}
