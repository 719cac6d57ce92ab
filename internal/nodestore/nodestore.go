// Package nodestore is the callers' side of a `node:` destination. restic cannot speak the cluster's mutual TLS, so it
// reaches the node's repositories through a relay on loopback.
package nodestore

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"strings"
	"sync/atomic"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/datalink"
	"github.com/tugctl/tug/internal/restic"
)

const (
	// Prefix starts the paths at which a node's data port serves restic's REST protocol. A repository's name follows.
	Prefix = "/backups/"
	// Folder holds the repositories, in the agent's data folder. Each is also a local repository of restic's.
	Folder = "backups"

	headerLimit = 10 * time.Second
	// longestProblem is in bytes.
	longestProblem = 500
)

// Ping returns nil if a node serves its repositories to the caller's machine.
func Ping(ctx context.Context, credentials datalink.Credentials, store *tugv1.DataPeer) error {
	transport := datalink.NewTransport(credentials, store)
	defer transport.CloseIdleConnections()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, datalink.URL(store, Prefix), nil)
	if err != nil {
		return err
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return refusalIn(store, response)
	}
	return nil
}

func refusalIn(store *tugv1.DataPeer, response *http.Response) error {
	text, _ := io.ReadAll(io.LimitReader(response.Body, longestProblem))
	return fmt.Errorf("node %s, which stores the backups, says: %s", store.GetNode(), strings.TrimSpace(string(text)))
}

// Open returns one of a node's repositories, which lacks its password and its cache, and works until release is called.
func Open(
	credentials datalink.Credentials, store *tugv1.DataPeer, name string,
) (repository *restic.Repository, release func(), err error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, nil, fmt.Errorf("listening on loopback for restic: %w", err)
	}
	transport := datalink.NewTransport(credentials, store)
	r := &relay{store: store, secret: rand.Text()}
	r.proxy = httputil.ReverseProxy{
		Transport: transport, ModifyResponse: r.noteRefusal, ErrorHandler: r.fail, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme, p.Out.URL.Host = "https", store.GetAddress()
			p.Out.URL.Path, p.Out.URL.RawPath = Prefix+name+p.In.URL.Path, ""
			p.Out.Header.Del("Authorization")
		},
	}
	server := &http.Server{Handler: r, ReadHeaderTimeout: headerLimit}
	go func() { _ = server.Serve(listener) }() // It returns once it is closed.
	repository = &restic.Repository{URL: fmt.Sprintf("rest:http://tug:%s@%s/", r.secret, listener.Addr()), Explain: r.explain}
	return repository, func() {
		_ = server.Close()
		transport.CloseIdleConnections()
	}, nil
}

// relay passes on the requests of those who know its secret.
type relay struct {
	store  *tugv1.DataPeer
	secret string
	proxy  httputil.ReverseProxy
	// problem is the first that has not been explained. restic itself shows only a status code.
	problem atomic.Pointer[string]
}

func (r *relay) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	if _, secret, _ := request.BasicAuth(); subtle.ConstantTimeCompare([]byte(secret), []byte(r.secret)) != 1 {
		http.Error(w, "wrong password", http.StatusUnauthorized)
		return
	}
	r.proxy.ServeHTTP(w, request)
}

func (r *relay) noteRefusal(response *http.Response) error {
	// restic follows a failed write with a deletion, whose refusal says nothing new.
	asked := response.Request.Method
	if response.StatusCode >= http.StatusBadRequest && response.StatusCode != http.StatusNotFound &&
		asked != http.MethodDelete && asked != http.MethodHead {
		r.problem.CompareAndSwap(nil, new(refusalIn(r.store, response).Error()))
		response.Body.Close()
		response.Body = http.NoBody
		response.Header.Del("Content-Length")
	}
	return nil
}

func (r *relay) fail(w http.ResponseWriter, request *http.Request, err error) {
	if request.Context().Err() == nil {
		r.problem.CompareAndSwap(nil, new(err.Error()))
	}
	w.WriteHeader(http.StatusBadGateway)
}

func (r *relay) explain() string {
	if problem := r.problem.Swap(nil); problem != nil {
		return *problem
	}
	return ""
}
