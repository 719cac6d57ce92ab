package certs

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/mholt/acmez/v3/acme"
	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// The bounds that RFC 9773 suggests for a Retry-After, and its wait when there is none or the request fails.
const (
	minAdviceWait   = time.Minute
	maxAdviceWait   = 24 * time.Hour
	usualAdviceWait = 6 * time.Hour
)

// advised returns the certificate with what its issuer now says about renewing it.
func (c *certificate) advised(info acme.RenewalInfo, now time.Time) *certificate {
	window := info.SuggestedWindow
	advice := &tugv1.RenewalAdvice{
		WindowStart: timestamppb.New(window.Start), WindowEnd: timestamppb.New(window.End),
		RenewAt: timestamppb.New(info.SelectedTime),
	}
	// To draw again from the same window at each answer would favour its start.
	if old := c.Advice; old.GetWindowStart().AsTime().Equal(window.Start) && old.GetWindowEnd().AsTime().Equal(window.End) {
		advice.RenewAt = old.RenewAt
	}
	pause := c.adviceWait()
	if info.RetryAfter != nil {
		pause = min(max(info.RetryAfter.Sub(now), minAdviceWait), maxAdviceWait)
	}
	advice.AskAt = timestamppb.New(now.Add(pause))
	next := *c
	next.Advice = advice
	return &next
}

// adviceWait is the time between requests for advice when the server names none.
func (c *certificate) adviceWait() time.Duration {
	return max(minAdviceWait, min(usualAdviceWait, c.lifetime()/8))
}

// firstAskAt is when a new leader asks about the certificate. Overdue requests are spread out, by up to an hour.
func (c *certificate) firstAskAt(now time.Time) time.Time {
	if at := c.Advice.GetAskAt().AsTime(); at.After(now) {
		return at
	}
	return now.Add(rand.N(c.adviceWait() / 6))
}

// askAdvice asks the ACME server when to renew a host's certificate. Without an answer, the time stays as it is.
func (p *Provisioner) askAdvice(ctx context.Context, ingress Ingress, h *hostState, c *certificate) {
	info, err := p.acme.renewalInfo(ctx, c)
	if err != nil {
		if ctx.Err() == nil && !errors.Is(err, acme.ErrUnsupported) {
			p.log.Warn("cannot ask when to renew a certificate", "host", h.name, "error", excerpt(err.Error()))
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		h.askAt = time.Now().Add(c.adviceWait())
		return
	}
	next := c.advised(info, time.Now())
	if p.retryWrite(ctx, func() error { return p.store.PutCertificate(ctx, next.Certificate) }) != nil {
		<-ctx.Done() // The term is over.
		return
	}
	p.mu.Lock()
	h.current, h.askAt, h.due = next, next.Advice.AskAt.AsTime(), later(next.renewAt(), h.restUntil)
	p.mu.Unlock()
	if !next.renewAt().Equal(c.renewAt()) {
		p.log.Info("the ACME server has moved a renewal",
			"host", h.name, "to", next.renewAt(), "explanation", excerpt(info.ExplanationURL))
		ingress.Changed(h.name)
	}
}

// renewalInfo asks when a certificate should be renewed, and draws a time from the window. It does not use acmez's
// GetRenewalInfo, which rejects a window of a second, though that is one way to ask for a renewal at once.
func (a *acmeIssuer) renewalInfo(ctx context.Context, c *certificate) (info acme.RenewalInfo, err error) {
	if err := a.asking.take(ctx); err != nil {
		return info, err
	}
	defer a.asking.free()
	client, _ := a.newClient()
	directory, err := client.GetDirectory(ctx)
	if err != nil || directory.RenewalInfo == "" {
		return info, cmp.Or(err, acme.ErrUnsupported)
	}
	id, err := acme.ARIUniqueIdentifier(c.leaf)
	if err != nil {
		return info, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, directory.RenewalInfo+"/"+id, nil)
	if err != nil {
		return info, err
	}
	request.Header.Set("User-Agent", client.UserAgent)
	response, err := client.HTTPClient.Do(request)
	if err != nil {
		return info, err
	}
	defer response.Body.Close()
	return readRenewalInfo(response, time.Now())
}

func readRenewalInfo(response *http.Response, now time.Time) (info acme.RenewalInfo, err error) {
	if response.StatusCode != http.StatusOK {
		return info, errors.New("the answer is " + response.Status)
	}
	if err := json.NewDecoder(response.Body).Decode(&info); err != nil {
		return info, err
	}
	start, end := info.SuggestedWindow.Start, info.SuggestedWindow.End
	if !info.HasWindow() || !end.After(start) {
		return info, errors.New("the answer has no valid window")
	}
	info.SelectedTime = start.Add(rand.N(end.Sub(start)))
	if pause := retryAfter(response.Header.Get("Retry-After"), now); pause > 0 {
		info.RetryAfter = new(now.Add(pause))
	}
	return info, nil
}
