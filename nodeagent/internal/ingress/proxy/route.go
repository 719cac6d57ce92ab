package proxy

import (
	"math"
	"slices"
	"sync/atomic"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/nodeagent/internal/ingress/access"
	"github.com/tugctl/tug/nodeagent/internal/ingress/paths"
)

// A route is one prefix of a site, ready to serve.
type route struct {
	spec    *tugv1.Route
	prefix  paths.Prefix
	service string
	access  *access.Route
	guard   guard
	// sticky is nil unless clients stay with a replica.
	sticky *stickyCookie
	// unstripped holds the site's routes that lead to the same port of the same service, and keep their paths.
	unstripped *paths.Set[*route]
	upstreams  []*upstream
	turn       atomic.Uint32
}

// maxBodySize returns zero for no limit.
func (r *route) maxBodySize() int64 {
	return int64(min(r.spec.GetHttp().GetMaxBodySize(), math.MaxInt64))
}

func (r *route) hidesPassword() bool {
	return r.spec.GetBasicAuth() != nil && !r.spec.GetBasicAuth().GetKeepHeader()
}

// guardsBehind returns the routes that guard what the service serves at a stripped path. A guard of this route's
// own stands in for the root's, as that of any longer prefix does.
func (r *route) guardsBehind(stripped paths.Path) []*route {
	return slices.DeleteFunc(r.unstripped.Guards(stripped), func(other *route) bool {
		return other.prefix == paths.Prefix{} && r.guard.exists()
	})
}

// pick takes the upstreams in turn, leaving out the IDs in tried. One that has just failed is a last resort.
// A preferred one keeps its clients through the failures of other requests, unless it cannot be reached.
func (r *route) pick(preferred *upstream, tried []string) (lastResort *upstream) {
	if preferred != nil && !slices.Contains(tried, preferred.id) && !isRecent(&preferred.unreachableAt) {
		return preferred
	}
	// A retry that used up a turn would send every first attempt to the same upstream.
	var step uint32
	if len(tried) == 0 {
		step = 1
	}
	first, n := r.turn.Add(step), uint32(len(r.upstreams))
	for skipped := range n {
		switch u := r.upstreams[(first+skipped)%n]; {
		case slices.Contains(tried, u.id):
		case !isRecent(&u.failedAt):
			r.turn.Add(skipped * step)
			return u
		case lastResort == nil:
			lastResort = u
		}
	}
	return lastResort
}
