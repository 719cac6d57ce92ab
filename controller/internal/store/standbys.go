package store

import (
	"context"
	"fmt"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/encoding/protojson"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Standbys returns the other controllers that are up, and whether the cluster has others at all.
func (t *Term) Standbys(ctx context.Context) (up []*tugv1.LeaderRecord, others bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	response, err := t.client.Txn(ctx).Then(
		clientv3.OpGet(electionPrefix+"/", clientv3.WithPrefix()),
		clientv3.OpGet(root+"controllers/", clientv3.WithPrefix(), clientv3.WithCountOnly()),
	).Commit()
	if err != nil {
		return nil, false, fmt.Errorf("read from etcd: %w", err)
	}
	for _, entry := range response.Responses[0].GetResponseRange().Kvs {
		record := &tugv1.LeaderRecord{}
		if err := (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(entry.Value, record); err != nil {
			return nil, false, fmt.Errorf("%s: %w", entry.Key, err)
		}
		if string(entry.Key) != t.key {
			up = append(up, record)
		}
	}
	return up, len(up) > 0 || response.Responses[1].GetResponseRange().Count > 1, nil
}
