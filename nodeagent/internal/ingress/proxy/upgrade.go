package proxy

import (
	"errors"
	"net/http"
	"strings"

	"github.com/tugctl/tug/nodeagent/internal/ingress/tunnel"
)

// errUpgraded takes an upgraded request out of reverse_proxy, whose own tunnel holds two large buffers, four
// goroutines and a deep stack for as long as it lasts.
var errUpgraded = errors.New("the replica has switched protocols")

// openTunnel passes a replica's 101 on to the client. If it returns nil, it has answered as well as it can.
func (x *exchange) openTunnel(res *http.Response) *tunnel.Tunnel {
	replica, ok := res.Body.(*tunnel.End)
	protocol := res.Header.Get("Upgrade")
	if !ok || !strings.EqualFold(protocol, x.request.Header.Get("Upgrade")) {
		_ = refuse(&x.response, http.StatusBadGateway)
		return nil
	}
	header := x.response.Header()
	for name, values := range res.Header {
		// Some clients know these names only as the standard spells them.
		header[strings.Replace(name, "Sec-Websocket-", "Sec-WebSocket-", 1)] = values
	}
	header.Set("Connection", "Upgrade")
	x.response.WriteHeader(http.StatusSwitchingProtocols)
	client, buffered, err := http.NewResponseController(&x.response).Hijack()
	if err != nil {
		return nil
	}
	early, _ := buffered.Peek(buffered.Reader.Buffered())
	if _, err := replica.Write(early); err != nil {
		_ = client.Close()
		return nil
	}
	return &tunnel.Tunnel{
		Client: tunnel.End{ReadWriteCloser: client, Conn: client}, Replica: *replica,
		IsWebSocket: strings.EqualFold(protocol, "websocket"),
	}
}
