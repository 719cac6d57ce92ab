package validate

import (
	"fmt"
	"net/netip"
)

// ClientPrefix reads an entry of a route's allow list: a CIDR range, or a single address.
// The result has no host bits, and an IPv4 address is never in its IPv6 form.
func ClientPrefix(text string) (netip.Prefix, error) {
	cidr := text
	if addr, err := netip.ParseAddr(text); err == nil {
		cidr = fmt.Sprintf("%s/%d", text, addr.BitLen())
	}
	prefix, err := netip.ParsePrefix(cidr)
	if err != nil {
		return prefix, fmt.Errorf("%q is not an address or a range; write one such as 203.0.113.7 or 10.0.0.0/8", text)
	}
	const mappedBits = 96
	if prefix = prefix.Masked(); prefix.Addr().Is4In6() {
		prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-mappedBits)
	}
	return prefix, nil
}
