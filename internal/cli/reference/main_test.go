package main

import (
	"os"
	"testing"

	"github.com/rogpeppe/go-internal/diff"
)

func TestThePageMatchesTheHelp(t *testing.T) {
	want, err := page()
	if err != nil {
		t.Fatal(err)
	}
	got, err := os.ReadFile("../../../docs/cli.md")
	if err != nil {
		t.Fatal(err)
	}
	if string(got) != want {
		t.Errorf("docs/cli.md is out of date: run make docs\n%s", diff.Diff("docs/cli.md", got, "help", []byte(want)))
	}
}
