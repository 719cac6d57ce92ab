package certs

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mholt/acmez/v3/acme"

	"github.com/tugctl/tug/controller/internal/store"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/version"
)

const (
	requestTimeout = 20 * time.Second
	// maxResponse bounds a response, and so a chain, which must fit in etcd and in plans.
	maxResponse = 256 << 10
	// maxRetryAfter is the longest Retry-After to believe: Let's Encrypt's limits span a week.
	maxRetryAfter = 7 * 24 * time.Hour
	maxAsking     = 2
)

// acmeIssuer orders certificates from one ACME directory.
type acmeIssuer struct {
	store     store.CertStore
	settings  Settings
	log       *slog.Logger
	transport *http.Transport

	// asking bounds the requests for advice.
	asking slots
	// accountLock locks account.
	accountLock slots
	// account is nil until the server has confirmed it in this term.
	account *acme.Account
}

func newACMEIssuer(stored store.CertStore, settings Settings, log *slog.Logger) *acmeIssuer {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.TLSClientConfig = &tls.Config{RootCAs: settings.Roots}
	return &acmeIssuer{
		store: stored, settings: settings, log: log, transport: transport,
		asking: make(slots, maxAsking), accountLock: make(slots, 1),
	}
}

// proof is a way to show control of a host.
type proof struct {
	// kind is the type of ACME challenge.
	kind string
	// present returns once the CA can find the answer. withdraw is due afterwards, even with an error.
	present func(context.Context, acme.Challenge) (withdraw func(), err error)
}

type orderRequest struct {
	host string
	// old is the certificate that the host has, or nil.
	old   *certificate
	proof proof
}

// newClient returns a client for one task, and what watches its answers.
func (a *acmeIssuer) newClient() (*acme.Client, *responseWatcher) {
	answers := &responseWatcher{next: a.transport}
	return &acme.Client{
		Directory:  a.settings.Directory,
		HTTPClient: &http.Client{Transport: answers, Timeout: requestTimeout},
		UserAgent:  "tug/" + version.String(),
	}, answers
}

// issue makes one order.
func (a *acmeIssuer) issue(ctx context.Context, wanted orderRequest) (*certificate, error) {
	if a.settings.Directory == "" {
		return nil, errNoDirectory
	}
	client, answers := a.newClient()
	c, err := a.order(ctx, client, wanted)
	if err != nil && answers.pauseUntil.After(time.Now()) {
		err = &retryAfterError{err, answers.pauseUntil}
	}
	return c, err
}

func (a *acmeIssuer) order(ctx context.Context, client *acme.Client, wanted orderRequest) (*certificate, error) {
	host := wanted.host
	order, err := a.draft(ctx, client, wanted)
	if err != nil {
		return nil, err
	}
	account, order, err := a.open(ctx, client, order)
	if err != nil {
		return nil, err
	}
	for _, url := range order.Authorizations {
		if err := authorize(ctx, client, account, url, wanted.proof); err != nil {
			return nil, err
		}
	}

	signer, key, err := newKey()
	if err != nil {
		return nil, err
	}
	request, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{DNSNames: []string{host}}, signer)
	if err != nil {
		return nil, err
	}
	if order, err = client.FinalizeOrder(ctx, account, order, request); err != nil {
		return nil, err
	}
	chains, err := client.GetCertificateChain(ctx, account, order.Certificate)
	if err != nil {
		return nil, err
	}
	c, err := parseCertificate(store.Certificate{
		Certificate: &tugv1.Certificate{Host: host, Chain: chains[0].ChainPEM, Key: key},
		Directory:   a.settings.Directory,
	})
	if err == nil && !c.validAt(time.Now()) {
		err = fmt.Errorf("it expired at %s", formatTime(c.leaf.NotAfter))
	}
	if err != nil {
		return nil, &unusableError{err}
	}
	if info := chains[0].RenewalInfo; info != nil && info.HasWindow() {
		c = c.advised(*info, time.Now())
	}
	return c, nil
}

// draft returns the order to ask for. One that names the certificate which it replaces may be spared the rate limits.
func (a *acmeIssuer) draft(ctx context.Context, client *acme.Client, wanted orderRequest) (acme.Order, error) {
	order := acme.Order{Identifiers: []acme.Identifier{{Type: "dns", Value: wanted.host}}, Profile: a.settings.Profile}
	directory, err := client.GetDirectory(ctx)
	if err != nil {
		return order, err
	}
	profiles := cmp.Or(directory.Meta, &acme.DirectoryMeta{}).Profiles
	if _, offered := profiles[order.Profile]; order.Profile != "" && !offered {
		return order, &profileError{fmt.Errorf("it offers %q, and not %q", slices.Sorted(maps.Keys(profiles)), order.Profile)}
	}
	if old := wanted.old; old != nil && old.Directory == a.settings.Directory && directory.RenewalInfo != "" {
		order.Replaces, err = acme.ARIUniqueIdentifier(old.leaf)
	}
	return order, err
}

// open starts an order. If the server rejects the account, it registers again.
func (a *acmeIssuer) open(
	ctx context.Context, client *acme.Client, draft acme.Order,
) (account acme.Account, order acme.Order, err error) {
	for _, refresh := range []bool{false, true} {
		if account, err = a.currentAccount(ctx, client, refresh); err != nil {
			break
		}
		order, err = client.NewOrder(ctx, account, draft)
		// Servers have many ways to say that the old certificate is unknown, another account's, or replaced already.
		if draft.Replaces != "" && is[acme.Problem](err) && !isProblem(err, acme.ProblemTypeRateLimited) {
			draft.Replaces = ""
			order, err = client.NewOrder(ctx, account, draft)
		}
		if !isProblem(err, acme.ProblemTypeAccountDoesNotExist, acme.ProblemTypeUnauthorized) {
			break
		}
	}
	return account, order, err
}

// authorize proves control of the host, unless the server remembers a proof.
func authorize(ctx context.Context, client *acme.Client, account acme.Account, url string, proof proof) error {
	authorization, err := client.GetAuthorization(ctx, account, url)
	if err != nil {
		return err
	}
	if authorization.Status == acme.StatusPending {
		i := slices.IndexFunc(authorization.Challenges, func(c acme.Challenge) bool { return c.Type == proof.kind })
		if i < 0 {
			return errors.New("it offers no " + strings.ToUpper(proof.kind) + " challenge")
		}
		challenge := authorization.Challenges[i]
		withdraw, err := proof.present(ctx, challenge)
		defer withdraw()
		if err != nil {
			return err
		}
		// An earlier order, or an earlier leader, may have started it.
		if challenge.Status == acme.StatusPending {
			if _, err := client.InitiateChallenge(ctx, account, challenge); err != nil {
				return err
			}
		}
	}
	_, err = client.PollAuthorization(ctx, account, authorization)
	return err
}

// responseWatcher bounds the answers to one order's requests, and notes a refusal's
// Retry-After, which acmez leaves out of its errors.
type responseWatcher struct {
	next       http.RoundTripper
	pauseUntil time.Time
}

func (w *responseWatcher) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := w.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	response.Body = http.MaxBytesReader(nil, response.Body, maxResponse)
	w.pauseUntil = time.Time{}
	if response.StatusCode >= http.StatusBadRequest {
		now := time.Now()
		w.pauseUntil = now.Add(retryAfter(response.Header.Get("Retry-After"), now))
	}
	return response, nil
}

// retryAfter reads either form of the header. It is not positive for anything else.
func retryAfter(header string, now time.Time) time.Duration {
	if at, err := http.ParseTime(header); err == nil {
		return min(at.Sub(now), maxRetryAfter)
	}
	seconds, _ := strconv.ParseUint(header, 10, 32)
	return min(time.Duration(seconds)*time.Second, maxRetryAfter)
}
