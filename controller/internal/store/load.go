package store

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/tugctl/tug/controller/internal/schema1"
	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// pageSize keeps one answer from etcd to a bounded size.
const pageSize = 256

// ErrUnreadable means that a record is damaged, or newer than this build.
var ErrUnreadable = errors.New("etcd holds a record that this tugd cannot read")

// unreadable marks the error, if any, from decoding a key's value.
func unreadable(key string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %s: %w", ErrUnreadable, key, err)
}

// Snapshot is all that a new leader starts from.
type Snapshot struct {
	Nodes    map[string]*tugv1.NodeRecord
	Projects map[string]*state.Project
	// Secrets is by project and name, and Logins by registry.
	Secrets map[string]map[string]Secret
	Logins  map[string]*tugv1.Login
	// Revoked holds the key fingerprints of removed nodes.
	Revoked map[string]bool
	// Restore is nil unless a restored state awaits confirmation.
	Restore *tugv1.RestoreRecord
	// HasSchema1Records means that some project was migrated as it was read, and is still stored in its old shape.
	HasSchema1Records bool
	// Events is in order of ID.
	Events []*tugv1.Event
	// Logs is in no order.
	Logs []*tugv1.LogRecord
	// BackupSettings is empty until there is a recovery key.
	BackupSettings *tugv1.BackupSettings
	// Backups is by project, in no order. The cluster's own are under "".
	Backups map[string][]*tugv1.Backup
}

func newSnapshot() *Snapshot {
	return &Snapshot{
		Nodes: map[string]*tugv1.NodeRecord{}, Projects: map[string]*state.Project{},
		Secrets: map[string]map[string]Secret{}, Logins: map[string]*tugv1.Login{}, Revoked: map[string]bool{},
		BackupSettings: &tugv1.BackupSettings{}, Backups: map[string][]*tugv1.Backup{},
	}
}

// walk visits every key under a prefix in order, all as of one revision.
func (s *Store) walk(ctx context.Context, prefix string, visit func(key string, value []byte, leased bool) error) error {
	var revision int64
	for from := prefix; ; {
		toEnd := clientv3.WithRange(clientv3.GetPrefixRangeEnd(prefix))
		page, err := s.client.Get(ctx, from, toEnd, clientv3.WithLimit(pageSize), clientv3.WithRev(revision))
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

// Load reads the whole state.
func (t *Term) Load(ctx context.Context) (*Snapshot, error) {
	snapshot := newSnapshot()
	err := t.walk(ctx, root, func(key string, value []byte, _ bool) error { return unreadable(key, t.load(snapshot, key, value)) })
	if err != nil {
		return nil, err
	}
	for name, project := range snapshot.Projects {
		snapshot.HasSchema1Records = schema1.Upgrade(project.State) || snapshot.HasSchema1Records
		// A leader that died during a first deploy can leave a definition with no state.
		if project.State.Release == 0 && !project.State.Removed {
			delete(snapshot.Projects, name)
		}
	}
	return snapshot, nil
}

func (t *Term) load(snapshot *Snapshot, key string, value []byte) error {
	if key == clusterKey {
		// A newer leader may have changed the schema while this controller stood by.
		_, err := decodeCluster(value)
		return err
	}
	if name, ok := strings.CutPrefix(key, nodesPrefix); ok {
		snapshot.Nodes[name] = &tugv1.NodeRecord{}
		return protojson.Unmarshal(value, snapshot.Nodes[name])
	}
	if fingerprint, ok := strings.CutPrefix(key, revokedPrefix); ok {
		snapshot.Revoked[fingerprint] = true
		return nil
	}
	if strings.HasPrefix(key, eventsPrefix) {
		return loadEvent(snapshot, value)
	}
	if strings.HasPrefix(key, logsPrefix) {
		return loadLogRecord(snapshot, value)
	}
	if key == restoreKey {
		snapshot.Restore = &tugv1.RestoreRecord{}
		return protojson.Unmarshal(value, snapshot.Restore)
	}
	if strings.HasPrefix(key, secretsPrefix) {
		return t.loadSecret(snapshot, key, value)
	}
	if strings.HasPrefix(key, loginsPrefix) {
		return t.loadLogin(snapshot, key, value)
	}
	if key == backupSettingsKey {
		return t.loadBackupSettings(snapshot, value)
	}
	if strings.HasPrefix(key, dataBackupsPrefix) || strings.HasPrefix(key, stateBackupsPrefix) {
		return t.loadBackup(snapshot, key, value)
	}
	if path, ok := strings.CutPrefix(key, projectsPrefix); ok {
		name, _, _ := strings.Cut(path, "/")
		if snapshot.Projects[name] == nil {
			snapshot.Projects[name] = state.New(name)
		}
		return t.loadInto(snapshot.Projects[name], key, value)
	}
	return nil
}

func (t *Term) loadInto(p *state.Project, key string, value []byte) error {
	kind, item, _ := strings.Cut(strings.TrimPrefix(key, projectPrefix(p.State.Name)), "/")
	switch kind {
	case kindState:
		return protojson.Unmarshal(value, p.State)
	case kindReport:
		p.Reports[item] = &tugv1.Report{}
		return protojson.Unmarshal(value, p.Reports[item])
	case kindJob:
		var err error
		p.JobHistories[item], err = t.jobHistory(key, value)
		return err
	case kindRelease:
		record := &tugv1.ReleaseRecord{Release: &tugv1.Release{}}
		if err := protojson.Unmarshal(value, record); err != nil {
			return err
		}
		p.Releases[record.Release.GetNumber()] = record.Release
		if record.SealedFailure == nil {
			return nil
		}
		record.Release.Failure = &tugv1.Failure{}
		return t.open(key, record.SealedFailure, record.Release.Failure)
	case kindDefinition:
		number, err := strconv.ParseUint(item, 10, 64)
		if err != nil {
			return err
		}
		p.Definitions[number], err = t.definition(key, value)
		return err
	}
	return nil
}

func (s *Store) definition(key string, value []byte) (*tugv1.Project, error) {
	record, project := &tugv1.DefinitionRecord{}, &tugv1.Project{}
	if err := protojson.Unmarshal(value, record); err != nil {
		return nil, err
	}
	err := s.open(key, record.SealedProject, project)
	model.SetKinds(project)
	return project, err
}
