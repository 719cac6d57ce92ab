package english

import "testing"

func TestListsAndCounts(t *testing.T) {
	names := []string{"a", "b", "c"}
	for _, tc := range []struct{ got, want string }{
		{List(nil, 2), ""},
		{List(names, 3), "a, b, c"},
		{List(names, 2), "a, b and 1 more"},
		{Plural(0, "node"), "0 nodes"},
		{Plural(1, "node"), "1 node"},
		{Plural(uint32(2), "node"), "2 nodes"},
	} {
		if tc.got != tc.want {
			t.Errorf("got %q, want %q", tc.got, tc.want)
		}
	}
}

func TestSize(t *testing.T) {
	for bytes, want := range map[uint64]string{
		0: "0B", 999: "999B", 1000: "1kB", 999_499: "999kB", 999_500: "1MB", 1_254_000_000: "1.25GB", 1<<64 - 1: "18.4EB",
	} {
		if got := Size(bytes); got != want {
			t.Errorf("Size(%d) = %s, want %s", bytes, got, want)
		}
	}
}
