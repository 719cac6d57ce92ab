package restic

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"strings"
)

// Unlock removes the locks of this machine's dead processes, and any that has not been renewed for half an hour.
// Every method that meets a lock does so by itself.
func (r *Repository) Unlock(ctx context.Context) error {
	return r.run(ctx, call{args: []string{"unlock"}})
}

// BreakLock removes the lock that Forget or Prune has left on a host, however new it is. The caller must know that the
// restic there has ended. Only such a lock keeps backups out, and no other lock can be held beside it.
func (r *Repository) BreakLock(ctx context.Context, host string) error {
	var ids bytes.Buffer
	if err := r.run(ctx, call{args: []string{"list", "locks", "--no-lock", "--quiet"}, stdout: &ids}); err != nil {
		return err
	}
	for id := range strings.FieldsSeq(ids.String()) {
		var out bytes.Buffer
		if err := r.run(ctx, call{args: []string{"cat", "lock", "--no-lock", "--quiet", "--", id}, stdout: &out}); err != nil {
			return err
		}
		var lock struct {
			Exclusive bool   `json:"exclusive"`
			Host      string `json:"hostname"`
		}
		if err := json.Unmarshal(out.Bytes(), &lock); err != nil {
			return fmt.Errorf("reading restic's lock %s: %w", id, err)
		}
		if lock.Exclusive && lock.Host == host {
			return r.run(ctx, call{args: []string{"unlock", "--remove-all"}})
		}
	}
	return nil
}
