package certs

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/mholt/acmez/v3/acme"

	"github.com/tugctl/tug/controller/internal/dns01"
	"github.com/tugctl/tug/controller/internal/store"
)

// maxExcerpt is how many characters of another's text a problem quotes.
const maxExcerpt = 400

var (
	errNoDirectory = errors.New("no ACME directory is set")
	errNoZone      = errors.New("a wildcard's automatic certificate needs a DNS zone that covers it; " +
		"have an admin add one with `tugctl dns add`, or set tls to \"custom\" or \"off\"")
)

type (
	// ingressError means that a challenge did not reach every ingress node.
	ingressError struct{ error }
	// storeError means that the account could not be read or stored.
	storeError struct{ error }
	// profileError means that the directory lacks the profile to ask for.
	profileError struct{ error }
	// unusableError means that a certificate was issued, and cannot be served.
	unusableError struct{ error }
)

// retryAfterError is a failure whose answer said when to come back.
type retryAfterError struct {
	error
	until time.Time
}

func (e *retryAfterError) Unwrap() error { return e.error }

// zoneOrderError is any failure of an order for a host in a DNS zone.
type zoneOrderError struct {
	error
	overHTTP bool
}

func (e *zoneOrderError) Unwrap() error { return e.error }

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

func isProblem(err error, types ...string) bool {
	problem, ok := errors.AsType[acme.Problem](err)
	return ok && slices.Contains(types, problem.Type)
}

// isRefusal reports whether a failure may count against the ACME server's limits.
func isRefusal(err error) bool {
	return is[*unusableError](err) || is[acme.Problem](err) && !isProblem(err, acme.ProblemTypeServerInternal)
}

// explain says in one line why a host's order failed, and how to fix it.
func explain(host string, err error) string {
	if dns, ok := errors.AsType[*dns01.Error](err); ok {
		return fmt.Sprintf("%s: the DNS challenge cannot be published: %s; %s", host, excerpt(dns.Cause), dns.Fix)
	}
	zone, _ := errors.AsType[*zoneOrderError](err)
	what, detail, fix := "the order from the ACME server failed", err.Error(), "check the controller's --acme-directory"
	if problem, ok := errors.AsType[acme.Problem](err); ok {
		detail = cmp.Or(problem.Detail, problem.Type, detail)
		what, fix = explainRefusal(host, problem, zone)
	} else if request, ok := errors.AsType[*url.Error](err); ok {
		what, detail = "the ACME server cannot be reached", request.Error()
		fix = "check the controller's --acme-directory, and its way to that address"
	}
	switch {
	case errors.Is(err, errNoDirectory):
		return fmt.Sprintf("%s: %v; start the controller with --acme-directory", host, err)
	case errors.Is(err, errNoZone):
		return err.Error()
	case is[*profileError](err):
		what, fix = "the ACME server lacks the profile", "correct the controller's --acme-profile"
	case is[*ingressError](err):
		what = "the ACME challenge did not reach the ingress nodes"
		fix = "see `tugctl node ls` for one whose ingress is not serving"
	case is[*storeError](err), errors.Is(err, store.ErrDeposed):
		what, fix = "etcd failed", "see the controller's log"
	case is[*unusableError](err):
		what, fix = "the ACME server's certificate is of no use", "check the controller's clock and its --acme-directory"
	case is[*tls.CertificateVerificationError](err):
		what, fix = "the ACME server is not trusted", "give the controller that server's CA with --acme-ca"
	case errors.Is(err, context.DeadlineExceeded) && zone != nil && !zone.overHTTP:
		what, fix = "the ACME server did not finish in time", "check that the controller can reach it"
	case errors.Is(err, context.DeadlineExceeded):
		what = "the ACME server did not finish in time"
		fix = "check that the controller can reach it, and that port 80 of " + host + " answers"
	}
	if pause, ok := errors.AsType[*retryAfterError](err); ok {
		fix = "it asks for no new order before " + formatTime(pause.until)
	}
	return fmt.Sprintf("%s: %s: %s; %s", host, what, excerpt(detail), fix)
}

// explainRefusal takes nil for a host in no DNS zone.
func explainRefusal(host string, problem acme.Problem, zone *zoneOrderError) (what, fix string) {
	what = "the ACME server refused"
	switch problem.Type {
	case acme.ProblemTypeCAA:
		return what, "allow this CA in the domain's CAA records"
	case acme.ProblemTypeRateLimited:
		return what, "wait for its rate limit to pass"
	case acme.ProblemTypeInvalidContact, acme.ProblemTypeUnsupportedContact:
		return what, "correct the controller's --acme-email"
	case acme.ProblemTypeRejectedIdentifier, acme.ProblemTypeUnsupportedIdentifier:
		return what, `use a public name or one under .localhost, or set tls to "custom" or "off"`
	case acme.ProblemTypeServerInternal:
		return "the ACME server failed", "wait for it to recover"
	}
	_, validating := problem.Resource.(acme.Authorization)
	if validating && zone != nil && zone.overHTTP {
		return "the ACME server could not validate it over HTTP",
			"give it an A or AAAA record of its own, since a DNS challenge would hide it from the zone's wildcard record"
	}
	if validating && zone != nil {
		return "the ACME server could not validate it",
			"the zone in `tugctl dns ls` must be the one that the CA sees, not a private view of it"
	}
	if validating {
		return "the ACME server could not validate it",
			fmt.Sprintf("every A and AAAA record of %s in DNS must point to an ingress node, "+
				"and port 80 must be open there, unless you add its zone with `tugctl dns add`", host)
	}
	return what, "check the controller's --acme-directory"
}

// excerpt makes anyone's text one short line of printable UTF-8.
func excerpt(text string) string {
	words := strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) })
	line := []rune(strings.Join(words, " "))
	if len(line) > maxExcerpt {
		return string(line[:maxExcerpt]) + "…"
	}
	return string(line)
}

func formatTime(t time.Time) string { return t.UTC().Format("2006-01-02 15:04 MST") }
