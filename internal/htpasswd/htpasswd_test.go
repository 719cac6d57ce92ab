package htpasswd

import (
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// Apache's htpasswd wrote these, with -B, -m and -s, and `openssl passwd -1` the last.
var written = []struct{ line, password string }{
	{"ann:$2y$05$ZYjHF1t50viC3W3Onu4H6e0HwrV3LWMZHyfaZBFREzm4XTOpwQwQu", "open:sesame"},
	{"bob:$apr1$B0TL.EeY$CuT8cww4AnWC70axQzuPM0", "secret"},
	{"long:$apr1$.o.okVMb$h88b4BA8tzMzyuewyPjWz.", strings.Repeat("é", 20)},
	{"empty:$apr1$NKvO.U8/$j0yj81VYis9KVNz7VWeJw.", ""},
	{"cy:{SHA}a71Wpm/xByp18w33k5EcrMrvMsg=", "two words"},
	{"di:$1$abc$iCQ2D3nhptRYi27fDYv2s1", "secret"},
}

func TestAFileMeansTheSameHoweverItWasSaved(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.SampledFrom([]string{"", "\ufeff", "\ufeff# staff\r\n"}).Draw(t, "start")
		for _, w := range written {
			text += w.line + rapid.SampledFrom([]string{"\n", "\r\n", " \t\n\n", ":a comment\n", "\n #x:y\n"}).Draw(t, "end")
		}
		f, err := Parse([]byte(text))
		if err != nil {
			t.Fatal(err)
		}
		w := rapid.SampledFrom(written).Draw(t, "user")
		name, _, _ := strings.Cut(w.line, ":")
		if f.remembers(name, w.password) || !f.Check(name, w.password) || !f.remembers(name, w.password) {
			t.Fatal("the right password is refused, or is remembered too early or not at all")
		}
		for _, wrong := range [][2]string{{name, w.password + "x"}, {name + "x", w.password}, {"", w.password}} {
			if f.Check(wrong[0], wrong[1]) || f.remembers(wrong[0], wrong[1]) {
				t.Fatalf("%q got in", wrong)
			}
		}
	})
}

func TestAnUnknownUserCostsAHashAndALongPasswordNone(t *testing.T) {
	hashed := 0
	f := &File{hashes: []hash{func(string) bool { hashed++; return true }}}
	if f.Check("nobody", "x") || f.Check("nobody", strings.Repeat("x", maxPassword+1)) || hashed != 1 {
		t.Errorf("got in, or hashed %d times", hashed)
	}
}

func TestErrorsNameTheLineAndQuoteNothing(t *testing.T) {
	bcrypt, apr1 := written[0].line, written[1].line
	for text, want := range map[string]string{
		"# nobody\n":                              "it has no line of USER:HASH",
		apr1 + "\nhunter2":                        "line 2 is not USER:HASH",
		"ann:hunter2":                             "line 1 has no bcrypt, apr1 or {SHA} hash",
		"ann:$6$hunter2$x":                        "line 1 has no bcrypt, apr1 or {SHA} hash",
		"ann:{SHA}hunter2":                        "cut short",
		"ann:$apr1":                               "cut short",
		apr1[:len(apr1)-1]:                        "cut short",
		bcrypt + "x":                              "cut short",
		strings.ReplaceAll(apr1, "$", "$$"):       "doubled $",
		strings.Replace(bcrypt, "$05", "$15", 1):  "cost of 15, and the most is 14",
		apr1 + "\nbob" + bcrypt[len("ann"):]:      "line 2 gives a second hash",
		"\xff\xfea\x00n\x00n\x00:\x00hunter2\x00": "save the file as UTF-8",
	} {
		f, err := Parse([]byte(text))
		if f != nil || err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}
