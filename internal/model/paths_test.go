package model

import "testing"

func TestWithin(t *testing.T) {
	for _, c := range []struct {
		path, outer string
		want        bool
	}{
		{"data/pg", "data", true},
		{"database", "data", false},
		{"data", ".", true},
		{"..data", ".", true},
		{"../x", "..", true},
		{"../../x", "..", false},
		{"../x", ".", false},
		{"../../x", ".", false},
		{"~/x", ".", false},
	} {
		if got := Within(c.path, c.outer); got != c.want {
			t.Errorf("Within(%q, %q) = %t", c.path, c.outer, got)
		}
	}
}
