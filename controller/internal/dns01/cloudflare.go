package dns01

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/libdns/cloudflare"
	"github.com/libdns/libdns"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

const (
	cloudflareURL = "https://api.cloudflare.com/client/v4"
	// cloudflareTTL is the least that every plan allows.
	cloudflareTTL     = time.Minute
	maxCloudflareBody = 1 << 20
	fixToken          = "give `tugctl dns add` an API token with the permissions Zone:Read and DNS:Edit for this zone"
)

// cloudflareAPI writes a zone with libdns. It reads by itself, since libdns gives no name servers and lists only whole zones.
type cloudflareAPI struct {
	zone    *tugv1.DnsZone
	network Network
}

func (p *cloudflareAPI) add(ctx context.Context, name, value string) error {
	return p.change(ctx, (*cloudflare.Provider).AppendRecords, name, value)
}

func (p *cloudflareAPI) remove(ctx context.Context, name, value string) error {
	return p.change(ctx, (*cloudflare.Provider).DeleteRecords, name, value)
}

type cloudflareChange func(*cloudflare.Provider, context.Context, string, []libdns.Record) ([]libdns.Record, error)

func (p *cloudflareAPI) change(ctx context.Context, change cloudflareChange, name, value string) error {
	client := &cloudflareClient{cloudflareAPI: p}
	txt := libdns.TXT{Name: libdns.RelativeName(name, p.zone.Name), TTL: cloudflareTTL, Text: value}
	_, err := change(&cloudflare.Provider{APIToken: p.zone.Secret, HTTPClient: client}, ctx, p.zone.Name, []libdns.Record{txt})
	if err != nil {
		err = failure(fixToken, "Cloudflare did not change %s: %s", name, p.redact(err.Error()))
	}
	return cmp.Or(client.failed, err)
}

func (p *cloudflareAPI) alias(ctx context.Context, name string) (string, error) {
	zone, err := p.find(ctx)
	if err != nil {
		return "", err
	}
	records, err := p.records(ctx, zone, url.Values{"type": {"CNAME"}, "name": {name}})
	if len(records) == 0 {
		return "", err
	}
	return plainName(records[0].Content), nil
}

// isImplied assumes name servers that follow RFC 4592, as Cloudflare's advanced ones do.
func (p *cloudflareAPI) isImplied(ctx context.Context, name string) (bool, error) {
	zone, err := p.find(ctx)
	if err != nil {
		return false, err
	}
	for _, own := range []string{name, "*." + name} {
		if records, err := p.records(ctx, zone, url.Values{"name": {own}}); err != nil || len(records) > 0 {
			return false, err
		}
	}
	for name != p.zone.Name {
		_, name, _ = strings.Cut(name, ".")
		if records, err := p.records(ctx, zone, url.Values{"name": {"*." + name}}); err != nil || len(records) > 0 {
			return slices.ContainsFunc(records, cloudflareRecord.givesAddress), err
		}
	}
	return false, nil
}

type cloudflareRecord struct{ Type, Content string }

func (r cloudflareRecord) givesAddress() bool {
	return r.Type == "A" || r.Type == "AAAA" || r.Type == "CNAME"
}

func (p *cloudflareAPI) records(ctx context.Context, zone cloudflareZone, query url.Values) ([]cloudflareRecord, error) {
	return cloudflareList[cloudflareRecord](ctx, p, "/zones/"+url.PathEscape(zone.ID)+"/dns_records", query)
}

func (p *cloudflareAPI) nameservers(ctx context.Context) (servers []string, err error) {
	zone, err := p.find(ctx)
	for _, host := range zone.NameServers {
		servers = append(servers, net.JoinHostPort(host, "53"))
	}
	return servers, err
}

// lag allows for anycast: the CA asks other machines than the controller does.
func (*cloudflareAPI) lag() time.Duration { return 10 * time.Second }

type cloudflareZone struct {
	ID          string   `json:"id"`
	NameServers []string `json:"name_servers"`
}

func (p *cloudflareAPI) find(ctx context.Context) (cloudflareZone, error) {
	zones, err := cloudflareList[cloudflareZone](ctx, p, "/zones", url.Values{"name": {p.zone.Name}})
	if len(zones) == 0 {
		return cloudflareZone{}, cmp.Or(err, failure(
			"check the zone's name and the token's zones, and give a part of a zone with --domain",
			"Cloudflare shows this token no zone %s", p.zone.Name))
	}
	return zones[0], nil
}

func cloudflareList[T any](ctx context.Context, p *cloudflareAPI, path string, query url.Values) ([]T, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, cloudflareURL+path+"?"+query.Encode(), nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+p.zone.Secret)
	body, err := p.send(request)
	if err != nil {
		return nil, err
	}
	var list struct{ Result []T }
	if err := json.Unmarshal(body, &list); err != nil {
		return nil, failure("see Cloudflare's status page", "Cloudflare's answer cannot be read: %v", err)
	}
	return list.Result, nil
}

// send returns the body of an answer that reports success.
func (p *cloudflareAPI) send(request *http.Request) (body []byte, err error) {
	response, err := (&http.Client{Transport: p.network.HTTP, Timeout: requestTimeout}).Do(request)
	if err == nil {
		defer response.Body.Close()
		body, err = io.ReadAll(io.LimitReader(response.Body, maxCloudflareBody))
	}
	if err != nil {
		return nil, failure("check that the controller can reach api.cloudflare.com", "Cloudflare does not answer: %v", err)
	}
	var verdict struct {
		Success bool
		Errors  []struct{ Message string }
	}
	if json.Unmarshal(body, &verdict) == nil && verdict.Success {
		return body, nil
	}
	cause, fix := fmt.Sprintf("Cloudflare answers %d for the zone %s", response.StatusCode, p.zone.Name), fixToken
	if len(verdict.Errors) > 0 {
		cause += fmt.Sprintf(": %.200s", p.redact(verdict.Errors[0].Message))
	}
	if response.StatusCode == http.StatusTooManyRequests || response.StatusCode >= http.StatusInternalServerError {
		fix = "wait for that to pass"
	}
	return nil, &Error{Cause: cause, Fix: fix}
}

func (p *cloudflareAPI) redact(text string) string {
	return strings.ReplaceAll(text, p.zone.Secret, "[token]")
}

// cloudflareClient makes the requests of one call to libdns, and keeps their failure:
// DeleteRecords reports success when its search for the record fails.
type cloudflareClient struct {
	*cloudflareAPI
	failed error
}

func (c *cloudflareClient) Do(request *http.Request) (*http.Response, error) {
	body, err := c.send(request)
	if err != nil {
		c.failed = err
		return nil, err
	}
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(bytes.NewReader(body))}, nil
}
