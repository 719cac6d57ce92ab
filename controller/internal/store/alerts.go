package store

import (
	"context"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/encoding/protojson"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// PutAlertReceiver stores a receiver, sealed.
func (t *Term) PutAlertReceiver(ctx context.Context, receiver *tugv1.AlertReceiver) error {
	key := receiversPrefix + receiver.Name
	sealed, err := t.seal(key, receiver)
	if err != nil {
		return err
	}
	return t.writer.put(ctx, key, &tugv1.AlertReceiverRecord{SealedReceiver: sealed})
}

// DeleteAlertReceiver forgets a receiver.
func (t *Term) DeleteAlertReceiver(ctx context.Context, name string) error {
	return t.writer.write(ctx, clientv3.OpDelete(receiversPrefix+name))
}

// AlertReceivers returns every receiver in name order, with its whole URL.
func (t *Term) AlertReceivers(ctx context.Context) (receivers []*tugv1.AlertReceiver, err error) {
	err = t.walk(ctx, receiversPrefix, func(key string, value []byte, _ bool) error {
		record, receiver := &tugv1.AlertReceiverRecord{}, &tugv1.AlertReceiver{}
		if err := protojson.Unmarshal(value, record); err != nil {
			return unreadable(key, err)
		}
		receivers = append(receivers, receiver)
		return unreadable(key, t.open(key, record.SealedReceiver, receiver))
	})
	return receivers, err
}

// PutAlertState stores the open alerts and their messages. A backup leaves them out: they would be old news.
func (t *Term) PutAlertState(ctx context.Context, state *tugv1.AlertState) error {
	return t.writer.put(ctx, alertStateKey, state)
}

// AlertState returns an empty state if none is stored.
func (t *Term) AlertState(ctx context.Context) (*tugv1.AlertState, error) {
	state := &tugv1.AlertState{}
	return state, t.walk(ctx, alertStateKey, func(key string, value []byte, _ bool) error {
		return unreadable(key, protojson.Unmarshal(value, state))
	})
}
