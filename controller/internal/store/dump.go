package store

import (
	"context"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// Dump is the durable part of the state at one revision, and the blobs that it uses.
type Dump struct {
	Records  []*tugv1.BackupRecord
	BlobRefs model.BlobRefs
}

// Dump reads the state at once, so that a slow use of it cannot meet a compaction.
func (s *Store) Dump(ctx context.Context) (dump Dump, err error) {
	err = s.walk(ctx, root, func(key string, value []byte, leased bool) error {
		if leased || !isBackedUp(key) {
			return nil
		}
		dump.Records = append(dump.Records, &tugv1.BackupRecord{Key: key, Value: value})
		return s.addBlobRefs(&dump.BlobRefs, key, value)
	})
	return dump, err
}

// isBackedUp reports whether a key means anything once today's controllers are gone.
func isBackedUp(key string) bool {
	under := func(prefix string) bool { return strings.HasPrefix(key, prefix) }
	return under(root) && !under(electionPrefix+"/") && !under(tokensPrefix) && !under(controllersPrefix) &&
		key != alertStateKey
}

// BlobRefs returns all that the stored releases ship or deliver. It needs no term.
func (s *Store) BlobRefs(ctx context.Context) (refs model.BlobRefs, err error) {
	err = s.walk(ctx, root, func(key string, value []byte, _ bool) error { return s.addBlobRefs(&refs, key, value) })
	return refs, err
}

// addBlobRefs fails at a newer schema, which could use blobs in ways that this build does not see.
func (s *Store) addBlobRefs(refs *model.BlobRefs, key string, value []byte) error {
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
	more := model.BlobRefsOf(project)
	refs.Trees, refs.Images = append(refs.Trees, more.Trees...), append(refs.Images, more.Images...)
	return nil
}
