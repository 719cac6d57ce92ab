package proxy

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	_ "embed"
	"errors"
	"net"
	"path/filepath"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/certmagic"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// Grace is the longest that open requests delay a stop.
const Grace = 5 * time.Second

// config is all of Caddy's configuration. What it calls "tug" is defined here.
//
//go:embed caddy.json
var config []byte

// Start serves the table on the listeners, and logs to a file in dir. Caddy is
// global, so a process can call it only once.
func Start(dir string, table *Table, plain, secure net.Listener) (stop func() error, err error) {
	h := &handler{table: table, httpsPort: secure.Addr().(*net.TCPAddr).Port}
	caddy.RegisterModule(h)
	caddy.RegisterModule(&certificates{table})
	caddy.RegisterModule(&noIssuer{})
	caddy.RegisterModule(&logFile{filepath.Join(dir, "log")})
	caddy.RegisterModule(&logEncoder{zapcore.NewJSONEncoder(zap.NewProductionEncoderConfig())})
	// Caddy's own listeners set SO_REUSEPORT, and so would share a port with
	// another Caddy instead of finding it taken.
	listeners := map[string]net.Listener{"http": plain, "https": secure}
	caddy.RegisterNetwork("tug", func(_ context.Context, _, name, _ string, _ uint, _ net.ListenConfig) (any, error) {
		return listeners[name], nil
	})
	caddy.DefaultStorage = &certmagic.FileStorage{Path: filepath.Join(dir, "caddy")}
	if err := caddy.Load(config, true); err != nil {
		return nil, err
	}
	return func() error {
		// This starts the shutdown, but does not wait for it.
		err := caddy.Stop()
		for end := time.Now().Add(Grace); h.connections.Load() > 0 && time.Now().Before(end); {
			time.Sleep(10 * time.Millisecond)
		}
		return err
	}, nil
}

// singleton describes a module that Caddy gets ready-made, and not from JSON.
func singleton(id caddy.ModuleID, m caddy.Module) caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: id, New: func() caddy.Module { return m }}
}

// certificates is asked at every handshake.
type certificates struct{ table *Table }

func (c *certificates) CaddyModule() caddy.ModuleInfo { return singleton("tls.get_certificate.tug", c) }

var errNoCertificate = errors.New("the controller has sent no certificate for this host")

func (c *certificates) GetCertificate(_ context.Context, hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	if certificate := c.table.certificate(hello.ServerName); certificate != nil {
		return certificate, nil
	}
	return nil, errNoCertificate
}

// noIssuer displaces Caddy's default issuers, which are public ACME servers.
type noIssuer struct{}

func (i *noIssuer) CaddyModule() caddy.ModuleInfo { return singleton("tls.issuance.tug", i) }

func (*noIssuer) IssuerKey() string { return "tug" }

func (*noIssuer) Issue(context.Context, *x509.CertificateRequest) (*certmagic.IssuedCertificate, error) {
	return nil, errNoCertificate
}
