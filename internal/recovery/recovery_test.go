package recovery

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"strings"
	"testing"
)

// exampleKey has 32 bytes of 0x42.
const exampleKey = "AGE-SECRET-KEY-1GFPYYSJZGFPYYSJZGFPYYSJZGFPYYSJZGFPYYSJZGFPYYSJZGFPQ4EGAEX"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// The password comes from the openssl command in docs/reference/destinations.md.
func TestPasswordsNeverChange(t *testing.T) {
	for _, text := range []string{exampleKey, "# created: today\r\n " + strings.ToLower(exampleKey) + "\r\n"} {
		key, err := ParseKey(text)
		must(t, err)
		if got := key.Password("shop"); got != "b639438e249e4a3f0c10678c9a14ec067435d08c8c1de3c633581099ffab0be1" {
			t.Errorf("got %s", got)
		}
	}
	if _, err := ParseKey(exampleKey[:60]); err == nil || strings.Contains(err.Error(), "GFPYY") {
		t.Errorf("a key that is cut short gives %v", err)
	}
}

func TestOnlyTheKeyOpensAWholeFile(t *testing.T) {
	key, err := NewKey()
	must(t, err)
	var file bytes.Buffer
	w, err := Encrypt(&file, key.Recipient())
	must(t, err)
	_, err = io.WriteString(w, "the state")
	must(t, err)
	must(t, w.Close())
	if !IsEncrypted(bufio.NewReader(bytes.NewReader(file.Bytes()))) || IsEncrypted(bufio.NewReader(strings.NewReader("tug backup 1\n"))) {
		t.Error("encrypted and plain files are not told apart")
	}
	open := func(key Key, file []byte) string {
		plain, err := key.Decrypt(bytes.NewReader(file))
		var content []byte
		if err == nil {
			content, err = io.ReadAll(plain)
		}
		return fmt.Sprintf("%s|%v", content, err)
	}
	other, err := ParseKey(exampleKey)
	must(t, err)
	for want, got := range map[string]string{
		"the state|<nil>": open(key, file.Bytes()),
		"another key":     open(other, file.Bytes()),
		"cut short":       open(key, file.Bytes()[:file.Len()-1]),
	} {
		if !strings.Contains(got, want) {
			t.Errorf("got %q, want %q in it", got, want)
		}
	}
}
