package compose

import (
	"maps"
	"slices"
	"strings"
)

// owners says which services a file's texts are written for. compose-go interpolates every service,
// whatever its profiles, and does not say where a text stands.
type owners struct {
	// byService has each service's texts, and shared all the others.
	byService map[string][]string
	shared    []string
	// bases are the services that others extend, as written.
	bases []string
}

// add notes a document, in which each alias has been replaced by its value.
func (o *owners) add(document mapping) {
	for key, value := range document {
		if services, ok := value.(mapping); ok && (key == "services" || key == "jobs") {
			for name, service := range services {
				o.addService(name, service)
			}
		} else if key == "x-tug" || !strings.HasPrefix(key, "x-") {
			o.shared = appendTexts(o.shared, value)
		}
	}
}

func (o *owners) addService(name string, service any) {
	if o.byService == nil {
		o.byService = map[string][]string{}
	}
	keys, _ := service.(mapping)
	o.byService[name] = appendTexts(o.byService[name], service)
	// These decide whether the service is off.
	o.shared = appendTexts(appendTexts(o.shared, keys["profiles"]), keys["extends"])
	base := keys["extends"]
	if long, ok := base.(mapping); ok {
		base = long["service"]
	}
	o.bases = appendTexts(o.bases, base)
}

func appendTexts(texts []string, value any) []string {
	var items []any
	switch value := value.(type) {
	case string:
		return append(texts, value)
	case []any:
		items = value
	case mapping:
		items = slices.Collect(maps.Values(value))
	case map[any]any:
		items = slices.Collect(maps.Values(value))
	}
	for _, item := range items {
		texts = appendTexts(texts, item)
	}
	return texts
}

// disabledTexts returns the texts that only disabled services have. A service that another extends counts as enabled.
func disabledTexts(outlines []*outline, disabled map[string][]string) map[string]bool {
	off := maps.Clone(disabled)
	for _, o := range outlines {
		for _, base := range o.owners.bases {
			if strings.Contains(base, "$") {
				return nil
			}
			delete(off, base)
		}
	}
	texts := map[string]bool{}
	mark := func(some []string, isOff bool) {
		for _, text := range some {
			wasOff, seen := texts[text]
			texts[text] = isOff && (wasOff || !seen)
		}
	}
	for _, o := range outlines {
		mark(o.owners.shared, false)
		for name, own := range o.owners.byService {
			_, isOff := off[name]
			mark(own, isOff)
		}
	}
	return texts
}
