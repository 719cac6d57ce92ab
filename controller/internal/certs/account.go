package certs

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/mholt/acmez/v3/acme"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// currentAccount returns the cluster's account. It asks the server once a term,
// and again when refresh is set.
func (a *acmeIssuer) currentAccount(ctx context.Context, client *acme.Client, refresh bool) (acme.Account, error) {
	if err := a.accountLock.take(ctx); err != nil {
		return acme.Account{}, err
	}
	defer a.accountLock.free()
	if a.account == nil || refresh {
		account, err := a.establishAccount(ctx, client)
		if err != nil {
			return account, err
		}
		a.account = &account
	}
	return *a.account, nil
}

// establishAccount registers the stored key, to which a server answers with that
// key's account, old or new. Only a deactivated account needs another key.
func (a *acmeIssuer) establishAccount(ctx context.Context, client *acme.Client) (account acme.Account, err error) {
	// Each directory has an account of its own, under a name that is safe in a key.
	name := fmt.Sprintf("acme/%.8x", sha256.Sum256([]byte(a.settings.Directory)))
	stored, key, err := a.store.Issuer(ctx, name)
	if err != nil {
		return account, &storeError{err}
	}
	if stored != nil {
		account, err = a.register(ctx, client, key)
	}
	if stored == nil || isProblem(err, acme.ProblemTypeUnauthorized) {
		if _, key, err = newKey(); err == nil {
			account, err = a.register(ctx, client, key)
		}
	}
	if err != nil || account.Location == stored.GetAccountUrl() {
		return account, err
	}
	a.log.Info("registered an ACME account", "account", account.Location)
	record := &tugv1.IssuerRecord{Directory: a.settings.Directory, AccountUrl: account.Location}
	if err := a.store.PutIssuer(ctx, name, record, key); err != nil {
		return account, &storeError{err}
	}
	return account, nil
}

func (a *acmeIssuer) register(ctx context.Context, client *acme.Client, key []byte) (acme.Account, error) {
	signer, err := parseKey(key)
	if err != nil {
		return acme.Account{}, &storeError{err}
	}
	var contact []string
	if a.settings.Email != "" {
		contact = []string{"mailto:" + a.settings.Email}
	}
	account, err := client.NewAccount(ctx, acme.Account{
		PrivateKey: signer, Contact: slices.Clone(contact), TermsOfServiceAgreed: true,
	})
	if err == nil && contact != nil && !slices.Equal(account.Contact, contact) {
		// A stale contact is no reason to let certificates expire.
		updated := acme.Account{PrivateKey: signer, Location: account.Location, Contact: contact}
		if _, err := client.UpdateAccount(ctx, updated); err != nil {
			a.log.Warn("cannot change the ACME account's e-mail address", "error", excerpt(err.Error()))
		}
	}
	return account, err
}
