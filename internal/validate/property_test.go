package validate

import (
	"math"
	"reflect"
	"strings"
	"testing"
	"unicode"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

var texts = rapid.SampledFrom([]string{"", "db", "web", "vol", "tcp", "/", "/a", "::", "a\nb", "\x1b[2J", "\x00", "\xff", strings.Repeat("é", 999)})

// damage changes one value at or below v. It uses Go's reflection, since
// protobuf's cannot make the nil elements that Go code can.
func damage(t *rapid.T, v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		if rapid.IntRange(0, 9).Draw(t, "clear") == 9 {
			v.SetZero()
			return
		}
		if v.IsNil() {
			v.Set(reflect.New(v.Type().Elem()))
		}
		damage(t, v.Elem())
	case reflect.Struct:
		var fields []int
		for i := range v.NumField() {
			if v.Field(i).CanSet() {
				fields = append(fields, i)
			}
		}
		damage(t, v.Field(rapid.SampledFrom(fields).Draw(t, "field")))
	case reflect.Slice:
		i := rapid.IntRange(0, v.Len()).Draw(t, "index")
		if i == v.Len() {
			v.Set(reflect.Append(v, reflect.Zero(v.Type().Elem())))
		}
		damage(t, v.Index(i))
	case reflect.Map:
		value := reflect.New(v.Type().Elem()).Elem()
		damage(t, value)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(reflect.ValueOf(texts.Draw(t, "key")), value)
	case reflect.String:
		v.SetString(texts.Draw(t, "text"))
	case reflect.Bool:
		v.SetBool(!v.Bool())
	default:
		n := rapid.SampledFrom([]int64{0, 1, 2, 3, 80, 65536, -1, math.MaxInt64}).Draw(t, "number")
		v.Set(reflect.ValueOf(n).Convert(v.Type()))
	}
}

func TestAnyMessageGivesPrintableLines(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := shop()
		for range rapid.IntRange(1, 40).Draw(t, "changes") {
			damage(t, reflect.ValueOf(p).Elem())
		}
		err := Project(p)
		if err == nil {
			if _, err := proto.Marshal(p); err != nil {
				t.Fatalf("a valid project cannot be stored: %v", err)
			}
			return
		}
		if again := Project(p); again.Error() != err.Error() {
			t.Fatalf("two runs differ:\n%v\n%v", err, again)
		}
		for line := range strings.SplitSeq(err.Error(), "\n") {
			if !strings.Contains(line, ": ") && !strings.HasPrefix(line, "and ") || strings.ContainsFunc(line, unicode.IsControl) {
				t.Fatalf("the line %q", line)
			}
		}
	})
}

func TestPortClashesMatchAComparisonOfAllPairs(t *testing.T) {
	port := rapid.Custom(func(t *rapid.T) *tugv1.Port {
		p := &tugv1.Port{Protocol: "tcp", Target: 1, Published: rapid.Uint32Range(1, 20).Draw(t, "first")}
		p.HostIp = rapid.SampledFrom([]string{"0.0.0.0", "10.0.0.1", "10.0.0.2"}).Draw(t, "address")
		if n := rapid.Uint32Range(0, 4).Draw(t, "more"); n > 0 {
			p.PublishedEnd, p.TargetEnd = p.Published+n, p.Target+n
		}
		return p
	})
	rapid.Check(t, func(t *rapid.T) {
		ports := rapid.SliceOfN(port, 0, 5).Draw(t, "ports")
		want := false
		for i, a := range ports {
			for _, b := range ports[:i] {
				overlap := a.Published <= max(b.Published, b.PublishedEnd) && b.Published <= max(a.Published, a.PublishedEnd)
				want = want || overlap && (a.HostIp == b.HostIp || a.HostIp == "0.0.0.0" || b.HostIp == "0.0.0.0")
			}
		}
		var problems Problems
		checkPorts(scope{problems: &problems}, ports)
		if err := problems.Err(); (err != nil) != want {
			t.Fatalf("got %v, want a clash: %v", err, want)
		}
	})
}
