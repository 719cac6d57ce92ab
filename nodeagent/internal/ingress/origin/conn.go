package origin

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net"
	"sync"

	"github.com/pires/go-proxyproto"
	"github.com/pires/go-proxyproto/tlvparse"
)

// Listen returns a TCP listener on which a trusted proxy may open each connection with a header of the PROXY
// protocol. Anyone else's header is left in the stream, where it is no valid HTTP or TLS.
func (p Proxies) Listen(tcp net.Listener) net.Listener { return listener{tcp, p} }

// Peer returns the origin of a TCP connection. If it is from Listen, it must have been read from.
func (p Proxies) Peer(c net.Conn) Origin {
	if proxied, ok := c.(*conn); ok {
		return proxied.origin
	}
	addr := canonical(c.RemoteAddr().(*net.TCPAddr).AddrPort().Addr())
	return Origin{Addr: addr, Trusted: p.contain(addr)}
}

type listener struct {
	net.Listener
	proxies Proxies
}

func (l listener) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	if peer := l.proxies.Peer(c); peer.Trusted {
		return &conn{Conn: c, proxies: l.proxies, origin: peer}, nil
	}
	return c, nil
}

// A conn takes the header off in its first Read, and so under its reader's deadline.
type conn struct {
	net.Conn
	proxies Proxies

	opened sync.Once
	origin Origin
	err    error
	// ahead is what was read past the header.
	ahead []byte
}

func (c *conn) Read(p []byte) (int, error) {
	c.opened.Do(func() { c.err = c.readHeader() })
	if c.err != nil {
		return 0, c.err
	}
	if len(c.ahead) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.ahead)
	if c.ahead = c.ahead[n:]; len(c.ahead) == 0 {
		c.ahead = nil
	}
	return n, nil
}

// CloseWrite lets a server end a response before it has read the whole request.
func (c *conn) CloseWrite() error { return c.Conn.(interface{ CloseWrite() error }).CloseWrite() }

// longestLine is the length of the longest header of version 1.
const longestLine = 107

func (c *conn) readHeader() error {
	in := bufio.NewReaderSize(c.Conn, 256)
	if err := awaitLine(in); err != nil {
		return err
	}
	header, err := proxyproto.Read(in)
	if err == nil {
		c.origin = c.proxies.originOf(header, c.origin)
	} else if !errors.Is(err, proxyproto.ErrNoProxyProtocol) {
		return err
	}
	c.ahead = make([]byte, in.Buffered())
	_, err = io.ReadFull(in, c.ahead)
	return err
}

// awaitLine buffers a whole header of version 1, since the parser refuses one that arrives in parts.
func awaitLine(in *bufio.Reader) error {
	for n := len(proxyproto.SIGV1); n <= longestLine; n++ {
		start, err := in.Peek(n)
		if err != nil || !bytes.HasPrefix(start, proxyproto.SIGV1) || start[n-1] == '\n' {
			return err
		}
	}
	return nil
}

// originOf returns the origin that a balancer's header names. The balancer passes on its client's bytes, so the
// headers of requests count only if that client is a trusted proxy too.
func (p Proxies) originOf(header *proxyproto.Header, balancer Origin) Origin {
	source, destination, ok := header.TCPAddrs()
	if !ok || header.Command.IsLocal() {
		return Origin{Addr: balancer.Addr}
	}
	// A balancer that ends TLS either says so, or was called on the port of HTTPS.
	fields, _ := header.TLVs()
	ssl, _ := tlvparse.FindSSL(fields)
	addr := canonical(source.AddrPort().Addr())
	return Origin{Addr: addr, Secure: ssl.ClientSSL() || destination.Port == 443, Proxied: true, Trusted: p.contain(addr)}
}
