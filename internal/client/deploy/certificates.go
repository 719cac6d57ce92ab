package deploy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client"
	"github.com/tugctl/tug/internal/client/describe"
	"github.com/tugctl/tug/internal/wait"
)

const certificatePoll = 200 * time.Millisecond

// awaitCertificates waits for the first orders of a release that is serving, and
// returns an error if a host is left with no valid certificate.
func (f follower) awaitCertificates(
	ctx context.Context, release *tugv1.Release, certificates []*tugv1.CertificateStatus,
) error {
	hint := describe.StatusCommand(release.GetProject())
	awaited := client.PendingHosts(certificates)
	if len(awaited) > 0 {
		limit := f.limits.Certificates
		if slices.ContainsFunc(certificates, func(c *tugv1.CertificateStatus) bool {
			return c.GetDnsChallenge() && slices.Contains(awaited, c.GetHost())
		}) {
			limit = f.limits.DNSCertificates
		}
		f.report(AwaitingCertificates{Hosts: awaited, Limit: limit})
		var err error
		if certificates, err = f.pollCertificates(ctx, release.GetProject(), limit); err != nil {
			return fmt.Errorf("%w\nThe release is running, but its certificates are unknown: see %s", err, hint)
		}
	}
	var (
		missing []error
		advice  = "replace the custom certificate and deploy again"
	)
	for _, certificate := range certificates {
		if certificate.GetExpiresAt() == nil {
			missing = append(missing, errors.New("  "+strings.ReplaceAll(describe.Certificate(certificate), "\n", `\n`)))
			if certificate.GetOrdering() || certificate.GetRetryAt() != nil {
				advice = "Tug keeps trying"
			}
		} else if certificate.GetProblem() != "" || slices.Contains(awaited, certificate.GetHost()) {
			f.report(CertificateNews{certificate})
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("HTTPS does not work for every host\n%w\nThe release is running; %s. See %s",
			errors.Join(missing...), advice, hint)
	}
	return nil
}

// pollCertificates returns a project's certificates once none is awaited, or as
// they are at the limit. It outlasts a controller's restart.
func (f follower) pollCertificates(ctx context.Context, name string, limit time.Duration) ([]*tugv1.CertificateStatus, error) {
	giveUp, told := time.Now().Add(limit), map[string]string{}
	for {
		var response *tugv1.GetProjectResponse
		err := client.Retry(ctx, time.Until(giveUp), func() (err error) {
			ctx, cancel := context.WithTimeout(ctx, client.CallTimeout)
			defer cancel()
			response, err = f.client.GetProject(ctx, &tugv1.GetProjectRequest{Project: name})
			return err
		})
		certificates := response.GetProject().GetCertificates()
		if err != nil || len(client.PendingHosts(certificates)) == 0 || time.Now().After(giveUp) {
			return certificates, f.client.Explain(ctx, err)
		}
		for _, c := range certificates {
			if what := c.GetWaitingFor(); what != "" && what != told[c.GetHost()] {
				told[c.GetHost()] = what
				f.report(CertificateNews{c})
			}
		}
		if !wait.Sleep(ctx, certificatePoll) {
			return nil, client.ErrInterrupted
		}
	}
}
