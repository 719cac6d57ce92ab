// Package datalink is HTTP over the cluster's mutual TLS, between a node's data port and the nodes and controllers
// that call it.
package datalink

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/pki"
)

// DefaultPort is a node's data port unless its agent is told otherwise.
const DefaultPort = 7445

const (
	dialLimit      = 5 * time.Second
	handshakeLimit = 10 * time.Second
	idleLimit      = time.Minute
	// A peer that has said nothing for pingAfter is pinged, and is given up after pingLimit more.
	pingAfter = 3 * time.Second
	pingLimit = 7 * time.Second
	// window fills a link of 1 Gbit/s with a round trip of 30 ms. It is the most that net/http takes.
	window    = 4<<20 - 1
	frameSize = 256 << 10
)

// Credentials returns the caller's credential as it is now. It is called at each handshake.
type Credentials func() *pki.Credential

// Caller is the node or controller that made a request.
type Caller struct {
	pki.Identity
	// Fingerprint is that of its key. A removed node keeps a valid certificate, so a handler must check this against
	// what a controller has said.
	Fingerprint string
}

// CallerOf returns who made a request to a server from NewServer. For any other request it is empty.
func CallerOf(r *http.Request) Caller {
	if r.TLS == nil || len(r.TLS.PeerCertificates) == 0 {
		return Caller{}
	}
	leaf := r.TLS.PeerCertificates[0]
	id, err := pki.IdentityOf(leaf)
	if err != nil {
		return Caller{}
	}
	return Caller{Identity: id, Fingerprint: pki.Fingerprint(leaf.RawSubjectPublicKeyInfo)}
}

// NewServer returns a server for a node, which admits only the cluster's nodes and controllers.
// Start it with ServeTLS(listener, "", "").
func NewServer(credentials Credentials, handler http.Handler, log *slog.Logger) *http.Server {
	return &http.Server{
		Handler:           handler,
		TLSConfig:         pki.NodeServerTLS(credentials),
		Protocols:         onlyHTTP2(),
		HTTP2:             http2Config(),
		ReadHeaderTimeout: handshakeLimit,
		IdleTimeout:       2 * idleLimit,
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelDebug),
	}
}

// NewTransport returns a transport that sends every "https" request to one node's data port, whatever the URL's host.
// Bodies can flow both ways at once, and a peer that falls silent fails its requests within ten seconds.
// Call CloseIdleConnections when done with it.
func NewTransport(credentials Credentials, peer *tugv1.DataPeer) *http.Transport {
	return &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			conn, err := (&net.Dialer{Timeout: dialLimit}).DialContext(ctx, "tcp", peer.GetAddress())
			if err != nil {
				return nil, &UnreachableError{Peer: peer, Cause: err}
			}
			return conn, nil
		},
		TLSClientConfig:     pki.NodeClientTLS(credentials, peer.GetKeyFingerprint()),
		TLSHandshakeTimeout: handshakeLimit,
		Protocols:           onlyHTTP2(),
		HTTP2:               http2Config(),
		IdleConnTimeout:     idleLimit,
		DisableCompression:  true,
	}
}

// URL returns the URL of a path, which starts with a slash, on a node's data port.
func URL(peer *tugv1.DataPeer, path string) string { return "https://" + peer.GetAddress() + path }

// UnreachableError means that no TCP connection could be made to a data port.
type UnreachableError struct {
	Peer  *tugv1.DataPeer
	Cause error
}

func (e *UnreachableError) Error() string {
	_, port, _ := net.SplitHostPort(e.Peer.GetAddress())
	return fmt.Sprintf("cannot reach the data port of node %s (%v); allow TCP port %s to it from the other nodes and the "+
		"controllers, and see in its agent's log whether it could listen", e.Peer.GetNode(), e.Cause, port)
}

func (e *UnreachableError) Unwrap() error { return e.Cause }

func onlyHTTP2() *http.Protocols {
	var protocols http.Protocols
	protocols.SetHTTP2(true)
	return &protocols
}

func http2Config() *http.HTTP2Config {
	return &http.HTTP2Config{
		SendPingTimeout: pingAfter, PingTimeout: pingLimit,
		MaxReadFrameSize: frameSize, MaxReceiveBufferPerConnection: window, MaxReceiveBufferPerStream: window,
	}
}
