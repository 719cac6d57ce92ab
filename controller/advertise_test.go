package controller

import (
	"net/netip"
	"strings"
	"testing"
)

func TestAdvertisedAddressesEndInOneThatWorksLocally(t *testing.T) {
	for _, tc := range []struct{ given, listen, want string }{
		{"", "10.0.0.1:7443", "10.0.0.1:7443"},
		{"tug.example.com:443", "10.0.0.1:7443", "tug.example.com:443 10.0.0.1:7443"},
		{"10.0.0.1:7443", "[::]:7443", "10.0.0.1:7443 127.0.0.1:7443"},
		{"10.0.0.1", "10.0.0.1:7443", ""},
	} {
		got, err := advertised(strings.Fields(tc.given), netip.MustParseAddrPort(tc.listen))
		if strings.Join(got, " ") != tc.want || (err != nil) != (tc.want == "") {
			t.Errorf("%+v gives %v, %v", tc, got, err)
		}
	}
}
