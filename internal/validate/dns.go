package validate

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

const (
	maxZoneList   = 100
	maxZoneSecret = 1024
	maxZoneWait   = 5 * time.Minute
)

var (
	// A zone may be one that was made for challenges alone, such as _acme-challenge.example.com.
	zoneName = grammar{"DNS name", maxHostName, matching(`^_?` + dnsLabel + `(\._?` + dnsLabel + `)*$`),
		`write a name such as example.com, with no wildcard, scheme or port`}
	apiToken       = matching(`^[\w.~+/=-]+$`)
	tsigAlgorithms = []string{"hmac-sha1", "hmac-sha224", "hmac-sha256", "hmac-sha384", "hmac-sha512"}
)

// DNSZoneSettings checks all of a zone but its token or key.
func DNSZoneSettings(zone *tugv1.DnsZone) error {
	if len(zone.GetDomains()) > maxZoneList || len(zone.GetNameservers()) > maxZoneList {
		return fmt.Errorf("a zone takes at most %d domains, and as many name servers", maxZoneList)
	}
	problems := []error{zoneName.check(zone.GetName())}
	for _, domain := range zone.GetDomains() {
		problems = append(problems, zoneName.check(strings.TrimPrefix(domain, "*.")))
	}
	for _, server := range zone.GetNameservers() {
		problems = append(problems, checkDNSServer(server))
	}
	if zone.GetProvider() == nil {
		problems = append(problems, errors.New("the zone has no provider; give either --cloudflare or --rfc2136 SERVER"))
	} else if updates := zone.GetRfc2136(); updates != nil {
		problems = append(problems, checkDNSServer(updates.GetServer()))
	}
	if wait := zone.GetWait(); wait != nil && (wait.AsDuration() <= 0 || wait.AsDuration() > maxZoneWait) {
		problems = append(problems, fmt.Errorf("--wait must be more than 0 and at most %v", maxZoneWait))
	} else if wait != nil && len(zone.GetNameservers()) > 0 {
		problems = append(problems, errors.New("with --wait no name server is asked; leave out it or --nameserver"))
	}
	return errors.Join(problems...)
}

// DNSZone checks a whole zone. It quotes no part of a key, since the parts may have been given in the wrong order.
func DNSZone(zone *tugv1.DnsZone) error {
	if err := DNSZoneSettings(zone); err != nil {
		return err
	}
	secret, key := zone.GetSecret(), zone.GetRfc2136()
	_, notBase64 := base64.StdEncoding.DecodeString(secret)
	switch {
	case secret == "" || len(secret) > maxZoneSecret:
		return fmt.Errorf("the token or key must have from 1 to %d bytes; type it at the prompt, or pipe it in", maxZoneSecret)
	case key == nil && !apiToken.MatchString(secret):
		return errors.New("that is not a Cloudflare API token; give the token alone, with no name, quotes or spaces")
	case key == nil:
		return nil
	case !slices.Contains(tsigAlgorithms, key.GetKeyAlgorithm()):
		return fmt.Errorf("the key's algorithm is not supported; use one of %s", strings.Join(tsigAlgorithms, ", "))
	case hostName.check(key.GetKeyName()) != nil:
		return errors.New("the key's name is not a DNS name; " + hostName.fix)
	case notBase64 != nil:
		return errors.New("the key's secret is not in base64; copy it whole from the server's configuration")
	}
	return nil
}

func checkDNSServer(server string) error {
	host, port, err := net.SplitHostPort(server)
	number, notPort := strconv.ParseUint(port, 10, 16)
	_, isAddress := parseAddress(host)
	if err != nil || notPort != nil || number == 0 || !isAddress && hostName.check(host) != nil {
		return fmt.Errorf("%.80q is not a DNS server; write a name or an IP address, with :PORT unless that is 53", server)
	}
	return nil
}
