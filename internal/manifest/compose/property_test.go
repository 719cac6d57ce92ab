package compose

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func TestOrderDoesNotMatter(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		file := func(shuffle func(...string) string) string {
			return "services: {" + shuffle("db: {image: db}", "cache: {image: cache}", "web: {"+shuffle(
				"image: app",
				"ports: ["+shuffle("'80:80'", "'81:81'", "'90:80'", "'80:80/udp'", "'127.0.0.1:70:80'", "82", "83")+"]",
				"volumes: ["+shuffle("'aa:/a'", "'bb:/a/b'", "'/c:/c:ro'")+"]",
				"cap_add: ["+shuffle("NET_ADMIN", "cap_chown", "CHOWN")+"]",
				"expose: ["+shuffle("1", "1/tcp", "2/udp")+"]",
				"depends_on: ["+shuffle("db", "cache")+"]",
				"extra_hosts: ["+shuffle("a=10.0.0.1", "b=10.0.0.2")+"]",
				"ulimits: {"+shuffle("nofile: 1", "nproc: 2")+"}",
				"x-tug: {placement: {nodes: ["+shuffle("a", "b", "c")+"]}}",
			)+"}") + "}\nvolumes: {" + shuffle("aa: {}", "bb: {}") + "}"
		}
		plain := file(func(items ...string) string { return strings.Join(items, ", ") })
		shuffled := file(func(items ...string) string {
			return strings.Join(rapid.Permutation(items).Draw(t, "order"), ", ")
		})
		equal(t, mustLoad(t, piped(shuffled)), mustLoad(t, piped(plain)))
	})
}

func TestCoalesceKeepsEveryPort(t *testing.T) {
	single := rapid.Custom(func(t *rapid.T) *tugv1.Port {
		p := &tugv1.Port{
			Target:   rapid.Uint32Range(1, 8).Draw(t, "target"),
			Protocol: rapid.SampledFrom([]string{"tcp", "udp"}).Draw(t, "protocol"),
			HostIp:   rapid.SampledFrom([]string{"", "::1"}).Draw(t, "address"),
		}
		p.Published = rapid.SampledFrom([]uint32{0, p.Target, p.Target + 100}).Draw(t, "published")
		return p
	})
	name := func(p *tugv1.Port, offset uint32) string {
		return fmt.Sprint(p.HostIp, "/", p.Protocol, p.Published+min(p.Published, 1)*offset, p.Target+offset)
	}
	rapid.Check(t, func(t *rapid.T) {
		singles := rapid.SliceOfDistinct(single, func(p *tugv1.Port) string { return name(p, 0) }).Draw(t, "ports")
		slices.SortFunc(singles, comparePorts)
		var want, got []string
		for _, p := range singles {
			want = append(want, name(p, 0))
		}
		const ingress = 4
		for _, p := range coalesce(singles, []*tugv1.Route{{Port: ingress}}) {
			if p.Protocol == "tcp" && p.Target <= ingress && ingress <= p.TargetEnd {
				t.Fatalf("the ingress port is inside %v", p)
			}
			for offset := range max(p.TargetEnd, p.Target) - p.Target + 1 {
				got = append(got, name(p, offset))
			}
		}
		equal(t, slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want)))
	})
}

// anyValue draws mostly the keys of shape, with values of any type.
func anyValue(t *rapid.T, shape keyTree) any {
	switch kind := rapid.IntRange(0, 7).Draw(t, "kind"); {
	case kind < 4 && len(shape) > 0:
		m := mapping{}
		for _, key := range rapid.SliceOfN(rapid.SampledFrom(slices.Sorted(maps.Keys(shape))), 0, 4).Draw(t, "keys") {
			m[strings.ReplaceAll(key, "*", "web")] = anyValue(t, shape[key])
		}
		return m
	case kind == 4:
		return []any{anyValue(t, shape)}
	}
	return rapid.SampledFrom([]any{nil, true, -1, 80, 1.5, "", "/a", "a:/b", "80", "1s", "bind", "tmpfs", "\x1b\n", mapping{}}).Draw(t, "scalar")
}

func TestAnyFileLoadsOrGivesPrintableLines(t *testing.T) {
	shape := maps.Clone(serviceKeys).with(keyTree{"x-tug": leaves("replicas global").with(keyTree{
		"placement": leaves("nodes labels"),
		"health":    leaves("type port expect interval"),
		"ingress":   leaves("host path port http"),
	})})
	rapid.Check(t, func(t *rapid.T) {
		service := mapping{"image": "a"}
		for _, key := range rapid.SliceOfN(rapid.SampledFrom(slices.Sorted(maps.Keys(shape))), 1, 3).Draw(t, "keys") {
			service[key] = anyValue(t, shape[key])
		}
		text, err := json.Marshal(mapping{"services": mapping{"web": service}, "volumes": mapping{"a": anyValue(t, volumeKeys)}})
		if err != nil {
			t.Fatal(err)
		}
		if _, err := Load(context.Background(), piped(string(text))); err != nil {
			for line := range strings.SplitSeq(err.Error(), "\n") {
				if line == "" || strings.Contains(line, "\x1b") {
					t.Fatalf("%s gave the line %q", text, line)
				}
			}
		}
	})
}
