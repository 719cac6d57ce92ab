package backup

import (
	"io"
	"time"
)

const reportEvery = 500 * time.Millisecond

// counter passes writes on, and reports their total now and then.
type counter struct {
	to      io.Writer
	report  func(written uint64)
	written uint64
	last    time.Time
}

func (c *counter) Write(p []byte) (int, error) {
	n, err := c.to.Write(p)
	c.written += uint64(n)
	if time.Since(c.last) >= reportEvery {
		c.last = time.Now()
		c.report(c.written)
	}
	return n, err
}
