package proxy

import (
	"bytes"
	"io"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"gopkg.in/natefinch/lumberjack.v2"
)

// A logFile is rotated at 5 MB, and one old file is kept.
type logFile struct{ path string }

func (l *logFile) CaddyModule() caddy.ModuleInfo { return singleton("caddy.logging.writers.tug", l) }

func (l *logFile) String() string { return l.path }

func (l *logFile) WriterKey() string { return l.path }

func (l *logFile) OpenWriter() (io.WriteCloser, error) {
	return &lumberjack.Logger{Filename: l.path, MaxSize: 5, MaxBackups: 1}, nil
}

// A logEncoder leaves out the request that reverse_proxy attaches to its logger. Its URL
// and headers may hold secrets, and every one would be encoded, whether logged or not.
type logEncoder struct{ zapcore.Encoder }

func (e *logEncoder) CaddyModule() caddy.ModuleInfo {
	return singleton("caddy.logging.encoders.tug", e)
}

func (e *logEncoder) Clone() zapcore.Encoder { return &logEncoder{e.Encoder.Clone()} }

func (*logEncoder) AddObject(string, zapcore.ObjectMarshaler) error { return nil }

// A panicLog takes the HTTP server's messages. All but panics are about a client's mistakes, such as a failed
// handshake, with which anyone could fill the log.
type panicLog struct{ log *zap.Logger }

func (l panicLog) Write(message []byte) (int, error) {
	if bytes.HasPrefix(message, []byte("http: panic")) || bytes.HasPrefix(message, []byte("http2: panic")) {
		l.log.Error(string(message))
	}
	return len(message), nil
}
