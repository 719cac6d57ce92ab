package sdl

import (
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/tugctl/tug/internal/validate"
)

// maxQuantity keeps sums of sizes within an int64.
const maxQuantity = 1 << 60

var (
	iclProfileKeys = []string{"name", "duration", "mode", "tier", "tiers"}
	sizePattern    = regexp.MustCompile(`^(\d+\.?\d*|\.\d+) ?(?:([kmgtpe])(i?b?)|b?)$`)
	leaseDuration  = regexp.MustCompile(`^\d+(\.\d+)? ?(s|min|m|h|d|mon|y)$`)
	tierPattern    = regexp.MustCompile(`^(secured?|community)(-?\d+|-default)?$`)
	vramPattern    = regexp.MustCompile(`^([<>]=?|==?)? ?\d+(\.\d+)?%?$`)
)

// A compute is a compute profile. Its quantities keep their fractions, as a manifest does.
type compute struct {
	name                            string
	millicores, memory              float64
	cpuAttributes, memoryAttributes value
	volumes                         []volume
	// volumeList is whether storage is written as a list.
	volumeList bool
	gpus       uint32
	gpuKinds   []gpuKind
}

type volume struct {
	at, attributes value
	name, class    string
	size           float64
	persistent     bool
}

type gpuKind struct {
	vendor, model, bus string
	ram                value
	memory             float64
	// unlisted is a vendor with an empty list of models, which a manifest leaves out.
	unlisted bool
}

type placement struct {
	name         string
	attributes   []value
	allOf, anyOf []value
	prices       map[string]price
	// weight is about the size of its attributes.
	weight int
}

func (f *File) parseCompute(v value) *compute {
	resources := v.fields("resources").get("resources").fields("cpu", "memory", "storage", "gpu")
	cpu, memory := resources.get("cpu").fields("units", "attributes"), resources.get("memory").fields("size", "attributes")
	c := &compute{
		name: v.key, millicores: parseCPU(cpu.get("units")), memory: parseSize(memory.get("size")),
		cpuAttributes: cpu.get("attributes"), memoryAttributes: memory.get("attributes"),
		volumeList: resources.get("storage").is(yaml.SequenceNode),
	}
	c.cpuAttributes.entries()
	c.memoryAttributes.entries()
	resources.get("storage").require("give it a size, such as 1Gi")
	for _, item := range resources.get("storage").oneOrMore() {
		keys := item.fields("name", "size", "attributes")
		attributes := keys.get("attributes").fields("persistent", "class")
		vol := volume{
			at: item, attributes: attributes.value, name: keys.get("name").text(), size: parseSize(keys.get("size")),
			class: attributes.get("class").text(), persistent: attributes.get("persistent").flag(),
		}
		if vol.name == "" {
			vol.name = "default"
		}
		if vol.class == "ram" && vol.persistent {
			attributes.get("persistent").failf("a volume of class ram cannot be persistent; remove one of the two")
		}
		c.volumes = append(c.volumes, vol)
	}
	if gpu := resources.get("gpu"); gpu.set() {
		f.parseGPU(c, gpu.fields("units", "attributes"))
	}
	return c
}

func parseCPU(v value) float64 {
	// Akash's client reads a list of one number as that number.
	if items := v.oneOrMore(); len(items) == 1 {
		v = items[0]
	}
	if !v.require("write a number of cores, such as 0.5 or 500m") {
		return 0
	}
	digits, isMilli := strings.CutSuffix(strings.ToLower(strings.TrimSpace(v.text())), "m")
	n, err := strconv.ParseFloat(digits, 64)
	if !isMilli {
		n *= 1000
	}
	if err != nil || math.IsNaN(n) || n <= 0 || n > 1e9 {
		v.failf("%q is not an amount of CPU; write cores or millicores above zero, such as 0.5 or 500m", v.text())
		return 0
	}
	return n
}

// parseSize follows Akash's client, to which case means nothing and only a final "i" means 1024.
func parseSize(v value) float64 {
	if !v.require("write a size, such as 512Mi") {
		return 0
	}
	match := sizePattern.FindStringSubmatch(strings.ToLower(strings.TrimSpace(v.text())))
	if match == nil {
		v.failf("%q is not a size; write a number and a unit, such as 512Mi, 1.5Gi or 2G", v.text())
		return 0
	}
	n, err := strconv.ParseFloat(match[1], 64)
	base := 1000.0
	if match[3] == "i" {
		base = 1024
	}
	if n *= math.Pow(base, float64(strings.Index(" kmgtpe", match[2]))); err != nil || n > maxQuantity {
		v.failf("%q is too large; use at most 1Ei", v.text())
		return 0
	}
	if match[2] == "" && n < 1<<20 && !strings.HasSuffix(match[0], "b") {
		v.noticef("it has no unit, so it is %s bytes; write one such as 512Mi or 2Gi", decimal(n))
	}
	return n
}

func (f *File) parseGPU(c *compute, gpu fields) {
	units, attributes := gpu.get("units"), gpu.get("attributes")
	if !units.require("say how many GPUs each replica needs") {
		return
	}
	if c.gpus = uint32(units.integer(0, validate.MaxGPUs)); c.gpus == 0 {
		if n, ok := units.number(); ok && n == 0 && attributes.set() {
			f.fault(attributes, "a GPU has attributes, but units is zero; raise units, or remove the attributes")
		}
		return
	}
	if !attributes.set() {
		f.fault(attributes, "not set, though units is above zero; add attributes with a vendor, nvidia or amd")
		return
	}
	keys := attributes.fields(f.known([]string{"vendor"}, []string{"req_vram"})...)
	f.checkIgnored(keys.get("req_vram"), vramPattern, `a comparison in percent, such as ">=80"`)
	vendors := keys.get("vendor")
	if !vendors.is(yaml.MappingNode) || len(vendors.entries()) == 0 {
		vendors.failf(`no GPU vendor is named; write "nvidia:" or "amd:" on a line under vendor`)
		return
	}
	for _, vendor := range vendors.entries() {
		if vendor.key != "nvidia" && vendor.key != "amd" {
			vendor.failf("this GPU vendor is not supported; use nvidia or amd")
			continue
		}
		if len(vendor.items()) == 0 {
			c.gpuKinds = append(c.gpuKinds, gpuKind{vendor: vendor.key, model: "*", unlisted: vendor.set()})
		}
		for _, item := range vendor.items() {
			keys := item.fields("model", "ram", "interface")
			keys.get("model").require("name one, such as a100")
			kind := gpuKind{vendor: vendor.key, model: keys.get("model").text(), bus: keys.get("interface").text(), ram: keys.get("ram")}
			if kind.bus != "" && kind.bus != "pcie" && kind.bus != "sxm" {
				keys.get("interface").failf("%q is not a GPU interface; use pcie or sxm", kind.bus)
			}
			if kind.ram.set() {
				kind.memory = parseSize(kind.ram)
			}
			c.gpuKinds = append(c.gpuKinds, kind)
		}
	}
}

func (f *File) parsePlacement(v value) *placement {
	keys := v.fields("attributes", "signedBy", "pricing")
	signed := keys.get("signedBy").fields("allOf", "anyOf")
	p := &placement{
		name: v.key, attributes: keys.get("attributes").entries(), weight: weight(keys.get("attributes").node),
		allOf: signed.get("allOf").texts(), anyOf: signed.get("anyOf").texts(), prices: map[string]price{},
	}
	for _, attribute := range p.attributes {
		for _, item := range attribute.oneOrMore() {
			item.text()
		}
	}
	if signed.set() {
		f.ignored["signedBy"] = true
	}
	for _, entry := range keys.get("pricing").entries() {
		f.ignored["pricing"] = true
		keys := entry.fields(f.known([]string{"denom", "amount"}, []string{"token"})...)
		denom, amount := keys.get("denom").or(keys.get("token")), keys.get("amount")
		denom.require("name the currency, such as uact")
		cost := price{Denom: denom.text(), Amount: amount.text()}
		if n, ok := amount.number(); amount.require("write a number") && (!ok || n < 0) {
			amount.failf("%q is not a price; write a number that is not negative", cost.Amount)
		} else if ok && amount.node.ShortTag() != "!!str" {
			cost.Amount = decimal(n)
		}
		p.prices[entry.key] = cost
	}
	return p
}

// checkLease checks the terms that an ICL file asks of the marketplace.
func (f *File) checkLease(profiles fields) {
	f.checkIgnored(profiles.get("duration"), leaseDuration, "a number and one of s, min, h, d, mon and y, such as 1h")
	if mode := profiles.get("mode"); mode.set() {
		if f.ignored["mode"] = true; !slices.Contains([]string{"provider", "fizz"}, strings.ToLower(mode.text())) {
			mode.failf("%q is not valid; write provider or fizz", mode.text())
		}
	}
	tiers := profiles.get("tier").or(profiles.get("tiers"))
	for _, tier := range tiers.oneOrMore() {
		tier.key = tiers.key
		f.checkIgnored(tier, tierPattern, "secured or community, with or without a number")
	}
}

func (f *File) checkIgnored(v value, pattern *regexp.Regexp, form string) {
	if !v.set() {
		return
	}
	if f.ignored[v.key] = true; !pattern.MatchString(strings.ToLower(v.text())) {
		v.failf("%q is not valid; write %s", v.text(), form)
	}
}

func decimal(n float64) string { return strconv.FormatFloat(n, 'f', -1, 64) }
