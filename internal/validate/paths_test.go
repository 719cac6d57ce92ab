package validate

import (
	"strings"
	"testing"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func TestPaths(t *testing.T) {
	type mounts = []*tugv1.Mount
	rename := func(name string) func(*tugv1.Project, mounts) {
		return func(p *tugv1.Project, m mounts) { p.Paths[0].Name, m[0].Source, m[0].Lasting = name, name, false }
	}
	for want, change := range map[string]func(*tugv1.Project, mounts){
		"":                                     func(*tugv1.Project, mounts) {},
		`x-tug.paths: "/etc" is not`:           rename("/etc"),
		`x-tug.paths: "a/../../b" is not`:      rename("a/../../b"),
		`x-tug.paths: "config:a" would be`:     rename("config:a"),
		`x-tug.paths: the mount of "site" on`:  func(_ *tugv1.Project, m mounts) { m[0].Lasting = false },
		`x-tug.paths: no service mounts "z"`:   func(p *tugv1.Project, _ mounts) { p.Paths = append(p.Paths, &tugv1.Path{Name: "z"}) },
		`web: volumes: the path "site" is not`: func(p *tugv1.Project, _ mounts) { p.Paths = p.Paths[1:] },
		"web: volumes: the shipped mount on":   func(_ *tugv1.Project, m mounts) { m[0].Tree = "sha256:../a" },
		"web: volumes: secret:a cannot be":     func(_ *tugv1.Project, m mounts) { m[2].ReadOnly = false },
		`web: volumes: "../a" is not a valid`:  func(_ *tugv1.Project, m mounts) { m[2].Source = "secret:../a" },
		`web: volumes: "1:1" cannot own "/a"`:  func(_ *tugv1.Project, m mounts) { m[0].Owner = "1:1" },
	} {
		t.Run(want, func(t *testing.T) {
			p, digest := shop(), "sha256:"+strings.Repeat("a", 64)
			p.Paths = []*tugv1.Path{{Name: "site", Kind: tugv1.PathKind_PATH_KIND_SHIP}, {Name: "site/up", Kind: tugv1.PathKind_PATH_KIND_DATA}}
			p.Services[1].Container.Mounts = mounts{
				{Type: shipped, Source: "site", Target: "/a", ReadOnly: true, Tree: digest, Lasting: true},
				{Type: data, Source: "site/up", Target: "/b"},
				{Type: shipped, Source: "secret:a", Target: "/c", ReadOnly: true, Tree: digest, Owner: "1:1"},
			}
			change(p, p.Services[1].Container.Mounts)
			expect(t, p, want)
		})
	}
}
