package store

import (
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func jobKey(project, job string) string { return projectPrefix(project) + kindJob + "/" + job }

// PutJobHistory stores the runs of a job that have ended. It must precede the state that no longer has them.
func (b *Batch) PutJobHistory(project, job string, history *tugv1.JobHistory) {
	key, record, details := jobKey(project, job), &tugv1.JobHistoryRecord{History: proto.CloneOf(history)}, &tugv1.JobHistory{}
	for _, run := range record.History.Runs {
		if run.Detail != "" {
			details.Runs = append(details.Runs, &tugv1.JobRun{Id: run.Id, Detail: run.Detail})
			run.Detail = ""
		}
	}
	if len(details.Runs) > 0 {
		record.SealedDetails = b.seal(key, details)
	}
	b.add(b.put(key, record))
}

// DeleteJobHistory forgets the runs of a job.
func (b *Batch) DeleteJobHistory(project, job string) { b.add(clientv3.OpDelete(jobKey(project, job))) }

func (t *Term) jobHistory(key string, value []byte) (*tugv1.JobHistory, error) {
	record, details := &tugv1.JobHistoryRecord{}, &tugv1.JobHistory{}
	if err := protojson.Unmarshal(value, record); err != nil || record.SealedDetails == nil {
		return record.History, err
	}
	if err := t.open(key, record.SealedDetails, details); err != nil {
		return nil, err
	}
	for _, run := range record.History.GetRuns() {
		for _, detailed := range details.Runs {
			if detailed.Id == run.Id {
				run.Detail = detailed.Detail
			}
		}
	}
	return record.History, nil
}
