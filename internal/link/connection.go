package link

import (
	"io"
	"net"
)

// CopyConnection passes on what a forwarded connection sends, in parts of the right size.
func CopyConnection(pipe io.Writer, conn *net.TCPConn) error {
	// The wrapper hides the connection's WriteTo, which would use a buffer of its own.
	_, err := io.CopyBuffer(pipe, struct{ io.Reader }{conn}, make([]byte, ConnectionPart))
	return err
}

// Reset closes a connection so that its peer sees a failure, and not the end of the data.
func Reset(conn *net.TCPConn) {
	_ = conn.SetLinger(0) // It fails if the connection is closed already.
	conn.Close()
}
