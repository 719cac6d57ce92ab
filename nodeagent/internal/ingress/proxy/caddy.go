package proxy

import (
	"context"
	_ "embed"
	"encoding/json"
	"net/http"
	"path/filepath"
	"sync"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// caddyConfig is all of Caddy's configuration. What it calls "tug" is defined in log.go.
//
//go:embed caddy.json
var caddyConfig []byte

// loadCaddy returns the context in which Caddy's modules are provisioned. They log to a file in dir. None of
// Caddy's servers runs. Caddy is global, so a process can call it only once.
func loadCaddy(dir string) (caddy.Context, error) {
	caddy.RegisterModule(&logFile{filepath.Join(dir, "log")})
	caddy.RegisterModule(&logEncoder{zapcore.NewJSONEncoder(zap.NewProductionEncoderConfig())})
	var config caddy.Config
	if err := json.Unmarshal(caddyConfig, &config); err != nil {
		return caddy.Context{}, err
	}
	return caddy.ProvisionContext(&config)
}

// singleton describes a module that Caddy gets ready-made, and not from JSON.
func singleton(id caddy.ModuleID, m caddy.Module) caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: id, New: func() caddy.Module { return m }}
}

// A requestContext holds a request's client, and what Caddy's modules expect of Caddy's own server.
type requestContext struct {
	context.Context
	client client
	// replacer knows no placeholder, so none can read a file or a variable.
	replacer *caddy.Replacer
	vars     map[string]any
}

// noServer is where reverse_proxy looks for the settings of its log.
var noServer caddyhttp.Server

// noNext ends a chain of Caddy's handlers.
var noNext = caddyhttp.HandlerFunc(func(http.ResponseWriter, *http.Request) error { return nil })

// replacers are reused, since reverse_proxy sets some twenty values in one for each request. Nothing reads them.
var replacers = sync.Pool{New: func() any { return caddy.NewEmptyReplacer() }}

// withClient returns a request for Caddy's modules, and a function to call when they are done with it.
func withClient(r *http.Request, c client) (_ *http.Request, done func()) {
	replacer := replacers.Get().(*caddy.Replacer)
	return r.WithContext(&requestContext{
		Context: r.Context(), client: c, replacer: replacer,
		// The forwarded headers that reverse_proxy derives from these are replaced by forward.
		vars: map[string]any{caddyhttp.TrustedProxyVarKey: false, caddyhttp.ClientIPVarKey: ""},
	}), func() { replacers.Put(replacer) }
}

func (c *requestContext) Value(key any) any {
	switch key {
	case clientKey{}:
		return &c.client
	case caddy.ReplacerCtxKey:
		return c.replacer
	case caddyhttp.VarsCtxKey:
		return c.vars
	case caddyhttp.ServerCtxKey:
		return &noServer
	}
	return c.Context.Value(key)
}
