// Package etcd gives the controller a client for its store, whether that runs
// inside the controller or elsewhere.
package etcd

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"path/filepath"
	"sync/atomic"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// Embedded runs a one-member etcd with its data in dir. Operators reach it on
// listen, a loopback address; the returned client needs no network. The
// returned function stops both.
func Embedded(ctx context.Context, dir, listen string) (*clientv3.Client, func(), error) {
	if host, _, err := net.SplitHostPort(listen); err != nil || (host != "127.0.0.1" && host != "::1") {
		return nil, nil, fmt.Errorf("--etcd-listen %q: the embedded etcd listens only on 127.0.0.1:PORT or [::1]:PORT", listen)
	}
	tls, err := ensureCertificates(dir)
	if err != nil {
		return nil, nil, err
	}
	var stopping atomic.Bool
	logger, err := errorLogger(&stopping)
	if err != nil {
		return nil, nil, err
	}

	config := embed.NewConfig()
	config.Dir = filepath.Join(dir, "data")
	config.ListenClientUrls = []url.URL{{Scheme: "https", Host: listen}}
	config.AdvertiseClientUrls = config.ListenClientUrls
	config.ClientTLSInfo = tls
	config.ListenPeerUrls = nil
	config.EnableGRPCGateway = false
	config.AutoCompactionMode, config.AutoCompactionRetention = embed.CompactorModePeriodic, "1h"
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(logger)
	server, err := embed.StartEtcd(config)
	if err != nil {
		return nil, nil, fmt.Errorf("start the embedded etcd (--etcd-listen sets its port): %w", err)
	}
	client := v3client.New(server.Server)
	stop := func() {
		stopping.Store(true)
		_ = client.Close()
		server.Close()
	}

	select {
	case <-server.Server.ReadyNotify():
		err = writeEtcdctlEnv(dir, server.Clients[0].Addr())
	case <-server.Server.StopNotify():
		err = errors.New("the embedded etcd stopped as it started")
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		stop()
		return nil, nil, err
	}
	return client, stop, nil
}

// errorLogger passes on etcd's errors, except those with which it greets its own shutdown.
func errorLogger(stopping *atomic.Bool) (*zap.Logger, error) {
	stderr, _, err := zap.Open("stderr")
	if err != nil {
		return nil, err
	}
	enabled := zap.LevelEnablerFunc(func(level zapcore.Level) bool { return level >= zap.ErrorLevel && !stopping.Load() })
	encoder := zapcore.NewConsoleEncoder(zap.NewDevelopmentEncoderConfig())
	return zap.New(zapcore.NewCore(encoder, stderr, enabled)).Named("etcd"), nil
}
