package validate

import "testing"

func TestUnbuiltIsRefusedByName(t *testing.T) {
	p := shop()
	p.AutoRollback = true
	merge(t, p.Services[1], `
		health{type:HEALTH_TYPE_DOCKER interval{seconds:1} timeout{seconds:1} retries:1}
		routes{hosts:"a.com" path:"/" port:80 tls:TLS_MODE_AUTO}
		rollout{rolling:true}`)
	const want = `x-tug.rollback: not supported yet; remove it
web: x-tug.health: not supported yet; remove it
web: x-tug.ingress: not supported yet; remove it
web: x-tug.rollout: not supported yet; remove it`
	if err := Project(p); err == nil || err.Error() != want {
		t.Errorf("got %v, want %s", err, want)
	}
}
