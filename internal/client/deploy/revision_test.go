package deploy

import (
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/validate"
)

func TestNoMessageFailsADeploy(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		part := rapid.String().Draw(t, "text") + string(rapid.SliceOf(rapid.Byte()).Draw(t, "bytes"))
		message := tidyMessage(strings.Repeat(part, rapid.IntRange(0, 500).Draw(t, "times")))
		if err := validate.Revision(&tugv1.Revision{Message: message}); err != nil || !utf8.ValidString(message) {
			t.Fatalf("%q: %v", message, err)
		}
	})
	if got := tidyMessage(" Fix it\r\n\r\nAt length\r\n"); got != "Fix it\n\nAt length" {
		t.Errorf("got %q", got)
	}
}
