package pki

import "time"

// Expiry returns when the credential's certificate stops working, or the zero time if it cannot be read.
func (c *Credential) Expiry() time.Time {
	pair, _, err := c.parse()
	if err != nil {
		return time.Time{}
	}
	return pair.Leaf.NotAfter
}
