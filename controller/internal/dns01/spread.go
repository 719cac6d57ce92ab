package dns01

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"

	"github.com/tugctl/tug/internal/english"
	"github.com/tugctl/tug/internal/wait"
)

// SpreadLimit is how long a record may take to reach its zone's name servers.
const SpreadLimit = 5 * time.Minute

const (
	queryTimeout = 3 * time.Second
	// patience is how many polls in a row must find no server without the record, before the silent ones are passed over.
	patience     = 3
	shownServers = 4
)

type timing struct {
	// try bounds the check of a new zone, and spread the wait for a record.
	try, spread time.Duration
	// firstPoll doubles up to lastPoll. sweep is the first wait after a failed deletion.
	firstPoll, lastPoll, sweep time.Duration
}

var defaultTiming = timing{
	try: 20 * time.Second, spread: SpreadLimit,
	firstPoll: 250 * time.Millisecond, lastPoll: 5 * time.Second, sweep: 30 * time.Second,
}

// awaitSpread returns once the CA can be expected to find a record. A CA that looks too early counts a failed validation.
func (s *Solver) awaitSpread(ctx context.Context, z *zone, servers []string, r record, waiting func(string)) error {
	rest := z.Wait.AsDuration()
	if z.Wait == nil {
		if err := s.awaitServers(ctx, z, servers, r, waiting); err != nil {
			return err
		}
		rest = z.provider.lag()
	}
	if rest > 0 {
		waiting(fmt.Sprintf("the TXT record at %s to spread (%v)", r.name, rest))
		wait.Sleep(ctx, rest)
	}
	return ctx.Err()
}

func (s *Solver) awaitServers(ctx context.Context, z *zone, servers []string, r record, waiting func(string)) error {
	giveUp, quiet := time.Now().Add(s.timing.spread), 0
	for delay := s.timing.firstPoll; ; delay = min(2*delay, s.timing.lastPoll) {
		found := s.poll(ctx, servers, r.name, r.value)
		if quiet++; len(found.lacking) > 0 {
			quiet = 0
		}
		late, anyAnswer := time.Now().After(giveUp), len(found.silent) < len(servers)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case quiet > 0 && len(found.silent) == 0, quiet >= patience && anyAnswer:
			return nil
		case late && !anyAnswer:
			return found.unanswered(z)
		case late && quiet == 0:
			return failure("check the zone's transfers and that no NS record hands the name to other servers, "+
				"or name the public servers with --nameserver",
				"the TXT record at %s has not reached %s within %v", r.name, english.List(found.lacking, shownServers), s.timing.spread)
		}
		awaited := english.List(slices.Concat(found.lacking, found.silent), shownServers)
		waiting(fmt.Sprintf("the TXT record at %s to reach %s", r.name, awaited))
		wait.Sleep(ctx, delay)
	}
}

// pollResult names the servers that answer without a record, and those that give no useful answer.
type pollResult struct {
	lacking, silent []string
	// cause is why the last of the silent ones is.
	cause error
}

func (p pollResult) unanswered(z *zone) error {
	return failure("let the controller reach them over TCP, name others with --nameserver, or use --wait",
		"no name server of %s answers (%s): %v", z.Name, english.List(p.silent, shownServers), p.cause)
}

func (s *Solver) poll(ctx context.Context, servers []string, name, value string) (result pollResult) {
	has, errs := make([]bool, len(servers)), make([]error, len(servers))
	var asking sync.WaitGroup
	for i, server := range servers {
		asking.Go(func() { has[i], errs[i] = s.serves(ctx, server, name, value) })
	}
	asking.Wait()
	for i, server := range servers {
		if errs[i] != nil {
			result.silent, result.cause = append(result.silent, server), errs[i]
		} else if !has[i] {
			result.lacking = append(result.lacking, server)
		}
	}
	// Servers rotate their NS records.
	slices.Sort(result.lacking)
	slices.Sort(result.silent)
	return result
}

func (s *Solver) serves(ctx context.Context, server, name, value string) (bool, error) {
	answer, err := s.network.exchange(ctx, &dns.Client{Timeout: queryTimeout}, server, question(name, dns.TypeTXT))
	if err != nil {
		return false, err
	}
	if answer.Rcode != dns.RcodeSuccess && answer.Rcode != dns.RcodeNameError {
		return false, fmt.Errorf("the answer is %s", dns.RcodeToString[answer.Rcode])
	}
	return slices.ContainsFunc(answer.Answer, func(rr dns.RR) bool {
		txt, ok := rr.(*dns.TXT)
		return ok && strings.Join(txt.Txt, "") == value
	}), nil
}
