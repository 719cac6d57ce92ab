package store

import (
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/encoding/protojson"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func logRecordKey(r *tugv1.LogRecord) string {
	return logsPrefix + r.Owner.Project + "@" + r.Owner.ProjectId
}

// PutLogRecord stores where a project's logs are.
func (b *Batch) PutLogRecord(r *tugv1.LogRecord) { b.add(b.put(logRecordKey(r), r)) }

// DeleteLogRecord forgets where a project's logs were.
func (b *Batch) DeleteLogRecord(r *tugv1.LogRecord) { b.add(clientv3.OpDelete(logRecordKey(r))) }

func loadLogRecord(snapshot *Snapshot, value []byte) error {
	record := &tugv1.LogRecord{}
	snapshot.Logs = append(snapshot.Logs, record)
	return protojson.Unmarshal(value, record)
}
