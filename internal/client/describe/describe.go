// Package describe puts the API's messages into the words that every client uses for them. It returns plain
// strings, which hold text from the cluster as it came: the caller escapes them for its own medium.
package describe

import (
	"fmt"
	"strings"
	"time"

	"github.com/docker/go-units"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// ShortList is how many names List should give in a table's cell, and LongList how many on a line of their own.
const (
	ShortList = 4
	LongList  = 12
)

const minuteLayout = "2006-01-02 15:04 MST"

// Enum turns an enum's value, such as RELEASE_STATE_FAILED, into "failed".
func Enum(value fmt.Stringer) string {
	name := value.String()
	return strings.ToLower(name[strings.LastIndex(name, "_")+1:])
}

// LocalTime returns a time to the minute, in this machine's zone.
func LocalTime(t *timestamppb.Timestamp) string {
	return t.AsTime().Local().Format(minuteLayout)
}

// Ago returns "" for a time that is unset.
func Ago(t *timestamppb.Timestamp) string {
	if t == nil {
		return ""
	}
	return strings.ToLower(units.HumanDuration(time.Since(t.AsTime()))) + " ago"
}
