package compose

import (
	"encoding/json"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// editorSchema is as much of the JSON Schema for editors as the parser can be asked about.
type editorSchema struct {
	Ref        string                  `json:"$ref"`
	Defs       map[string]editorSchema `json:"$defs"`
	Properties map[string]editorSchema
	AnyOf      []editorSchema
	Enum       []string
}

// TestEditorSchemaMatchesTheParser sets a wrong key or word at each place in the
// schema, and compares what the parser offers instead with what the schema does. The manual must name each key.
func TestEditorSchemaMatchesTheParser(t *testing.T) {
	text, err := os.ReadFile("../../../docs/x-tug.schema.json")
	if err != nil {
		t.Fatal(err)
	}
	var root editorSchema
	if err := json.Unmarshal(text, &root); err != nil {
		t.Fatal(err)
	}
	says := func(file, value, want string) {
		t.Helper()
		file = strings.Replace(file, "HERE", value, 1)
		if _, err := converted(t, file); err == nil || !slices.ContainsFunc(strings.Split(err.Error(), "\n"), func(line string) bool {
			return strings.HasSuffix(line, want)
		}) {
			t.Errorf("%s: got %v, want a line that ends in %q", file, err, want)
		}
	}
	scalars := map[string]string{"boolean": "true or false", "number": " or more", "duration": "a number of milliseconds"}
	manual, err := os.ReadFile("../../../docs/reference/x-tug.md")
	if err != nil {
		t.Fatal(err)
	}
	var check func(n editorSchema, file string)
	check = func(n editorSchema, file string) {
		name := strings.TrimPrefix(n.Ref, "#/$defs/")
		switch {
		case scalars[name] != "":
			says(file, "zzzzzz", scalars[name])
		case name != "":
			check(root.Defs[name], file)
		case n.Enum != nil:
			says(file, "zzzzzz", "write "+strings.Join(sortedSet(n.Enum), " or "))
		case n.Properties != nil:
			says(file, "{zzzzzz: 1}", "use one of "+strings.Join(slices.Sorted(maps.Keys(n.Properties)), ", "))
		}
		for key, below := range n.Properties {
			if !regexp.MustCompile("[`.]" + key + "[`.:]").Match(manual) {
				t.Errorf("x-tug.md does not name %s", key)
			}
			check(below, strings.Replace(file, "HERE", "{"+key+": HERE}", 1))
		}
		for _, form := range n.AnyOf {
			check(form, file)
		}
	}
	for name, file := range map[string]string{
		"project": web + "x-tug: HERE",
		"service": web + "    x-tug: HERE",
		"job":     web + "jobs: {a: {image: a, triggers: {manual: true}, x-tug: HERE}}",
		"volume":  web + "volumes: {a: {x-tug: HERE}}",
	} {
		if len(root.Defs[name].Properties) == 0 {
			t.Errorf("the schema lacks %s", name)
		}
		check(root.Defs[name], file)
	}
}
