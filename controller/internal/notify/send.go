package notify

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/version"
)

const (
	requestTimeout = 10 * time.Second
	maxRetryAfter  = time.Hour
	maxHeaderBytes = 64 << 10
)

var errInClear = errors.New("plain HTTP goes only to loopback and private addresses, and this host has another; use https")

// result is how a request has gone. Its text is Tug's own: an answer or an error could repeat the URL.
type result struct {
	// problem is empty if the receiver has accepted it.
	problem string
	// refused means that the same request would fail again.
	refused    bool
	retryAfter time.Duration
}

func (r result) final() bool { return r.problem == "" || r.refused }

// sender makes single requests, and follows no redirect.
type sender struct{ secure, plain http.RoundTripper }

func newSender(transport http.RoundTripper) *sender {
	if transport != nil {
		return &sender{transport, transport}
	}
	// No proxy may hide the address of a plain request.
	private := &net.Dialer{Control: onlyPrivate}
	return &sender{
		secure: &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true, MaxResponseHeaderBytes: maxHeaderBytes},
		plain:  &http.Transport{DialContext: private.DialContext, DisableKeepAlives: true, MaxResponseHeaderBytes: maxHeaderBytes},
	}
}

// onlyPrivate checks an address as it is dialled, since a name can come to mean another.
func onlyPrivate(_, address string, _ syscall.RawConn) error {
	if at, err := netip.ParseAddrPort(address); err != nil || inClear(at.Addr()) {
		return errInClear
	}
	return nil
}

func inClear(address netip.Addr) bool {
	return !address.IsLoopback() && !model.IsPrivate(address.Unmap())
}

// checkPlainHTTP refuses a valid URL that could not be used now without crossing the internet in clear.
func checkPlainHTTP(ctx context.Context, address string) error {
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "http" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	addresses, err := net.DefaultResolver.LookupNetIP(ctx, "ip", u.Hostname())
	if err != nil {
		return errors.New("the controller cannot resolve the URL's host; use a name that its machine knows, or an address")
	}
	if !slices.ContainsFunc(addresses, func(a netip.Addr) bool { return !inClear(a) }) {
		return errInClear
	}
	return nil
}

// send reads only the parts of m that never change.
func (s *sender) send(ctx context.Context, r *tugv1.AlertReceiver, m *tugv1.AlertMessage) result {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	request, err := newRequest(ctx, r, m)
	if err != nil {
		return result{problem: "its URL is not valid", refused: true}
	}
	request.Header.Set("User-Agent", "tug/"+version.String())
	if user := request.URL.User; user != nil {
		password, _ := user.Password()
		request.SetBasicAuth(user.Username(), password)
	}
	transport := s.secure
	if request.URL.Scheme == "http" {
		transport = s.plain
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return result{problem: explain(err)}
	}
	defer response.Body.Close()
	return resultOf(response)
}

func resultOf(response *http.Response) result {
	code := response.StatusCode
	answered := strings.TrimSpace(fmt.Sprintf("it answered %d %s", code, http.StatusText(code)))
	switch {
	case code/100 == 2:
		return result{}
	case code/100 == 3:
		return result{problem: answered + ", and redirects are not followed", refused: true}
	case code/100 == 4 && code != http.StatusRequestTimeout && code != http.StatusTooEarly && code != http.StatusTooManyRequests:
		return result{problem: answered, refused: true}
	}
	var pause time.Duration
	after := response.Header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(after, 10, 32); err == nil {
		pause = time.Duration(seconds) * time.Second
	} else if at, err := http.ParseTime(after); err == nil {
		pause = time.Until(at)
	}
	return result{problem: answered, retryAfter: min(pause, maxRetryAfter)}
}

func explain(err error) string {
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return "its host does not resolve"
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return "its certificate has expired, is for another host, or is from a CA that the controller does not trust"
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno.Error()
	}
	switch {
	case errors.Is(err, errInClear):
		return errInClear.Error()
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Sprintf("it did not answer within %s", requestTimeout)
	}
	return "it closed the connection, or does not speak the URL's protocol"
}
