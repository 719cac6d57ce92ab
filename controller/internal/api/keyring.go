package api

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tugctl/tug/controller/internal/store"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// keyring knows the open calls of credentials. The records are read from etcd at
// every call, so not even a leader that has been deposed honours a revoked one.
type keyring struct {
	// changing is held from the look at a record to its change.
	changing sync.Mutex

	mu   sync.Mutex
	open map[*openCall]bool
	// sent holds the uploads of limited credentials in this term, up to maxSent.
	sent map[sentBlob]bool
	// unpacked has the digest of what each of their compressed layers holds, by the layer's own.
	unpacked sync.Map
}

const maxSent = 500_000

type sentBlob struct{ fingerprint, digest string }

type openCall struct {
	fingerprint string
	end         context.CancelCauseFunc
}

func errRevoked(name string) error {
	return status.Errorf(codes.Unauthenticated, "%s has been revoked; an admin can make another with `tugctl credential create`", name)
}

// enter returns what a caller may do, and a context that ends when that is
// revoked or expires. The caller must call leave in any case.
func (k *keyring) enter(ctx context.Context, term *store.Term, who caller) (_ context.Context, grant *tugv1.Credential, leave func(), err error) {
	// The call is noted before the record is read, so that no revocation can fall between the two.
	ctx, end := context.WithCancelCause(ctx)
	call := &openCall{fingerprint: who.fingerprint, end: end}
	k.mu.Lock()
	if k.open == nil {
		k.open = map[*openCall]bool{}
	}
	k.open[call] = true
	k.mu.Unlock()
	forget := func() {
		end(nil)
		k.mu.Lock()
		defer k.mu.Unlock()
		delete(k.open, call)
	}

	if grant, err = term.Credential(ctx, who.Name); err != nil {
		return ctx, nil, forget, status.Error(codes.Unavailable, err.Error())
	} else if grant.GetKeyFingerprint() != who.fingerprint {
		return ctx, nil, forget, errRevoked(who.Name)
	}
	expiry := grant.ExpiresAt.AsTime()
	expired := status.Errorf(codes.Unauthenticated, "%s expired at %s; an admin can make another with `tugctl credential create`", who.Name, expiry.Format(time.RFC3339))
	if !time.Now().Before(expiry) {
		return ctx, nil, forget, expired
	}
	timer := time.AfterFunc(time.Until(expiry), func() { end(expired) })
	return ctx, grant, func() {
		timer.Stop()
		forget()
	}, nil
}

// expel ends a credential's open calls.
func (k *keyring) expel(credential *tugv1.Credential) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for call := range k.open {
		if call.fingerprint == credential.KeyFingerprint {
			call.end(errRevoked(credential.Name))
		}
	}
}

// noteSent records that a key's holder has shown the whole content of a blob.
func (k *keyring) noteSent(fingerprint, digest string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.sent == nil || len(k.sent) >= maxSent {
		k.sent = map[sentBlob]bool{} // At worst a deploy has to be repeated.
	}
	k.sent[sentBlob{fingerprint, digest}] = true
}

// notSent returns those of some blobs that noteSent has not been told of.
func (k *keyring) notSent(fingerprint string, digests []string) map[string]bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	rest := map[string]bool{}
	for _, digest := range digests {
		if !k.sent[sentBlob{fingerprint, digest}] {
			rest[digest] = true
		}
	}
	return rest
}
