package schedule

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// fieldKind is one of cron's five fields.
type fieldKind struct {
	name string
	// words has the first three letters of each value's name, at that value's index.
	words []string
	// weekday is set for the field in which both 0 and 7 are Sunday.
	weekday bool
}

var fieldKinds = []fieldKind{
	{name: "minute"},
	{name: "hour"},
	{name: "day of month"},
	{name: "month", words: strings.Split(" jan feb mar apr may jun jul aug sep oct nov dec", " ")},
	{name: "day of week", words: strings.Fields("sun mon tue wed thu fri sat"), weekday: true},
}

var rangeEntry = regexp.MustCompile(`^(\d{1,2}|[a-z]{3,})-(\d{1,2}|[a-z]{3,})(?:/([1-9]))?(/?\d*)$`)

// normalize deals with the ranges that the parser gets wrong. It refuses a range that runs backwards, which the parser
// takes as empty, and lists the days of a range that ends on Sunday, which the parser leaves out.
func (k fieldKind) normalize(field string) (string, error) {
	entries := strings.Split(strings.ToLower(field), ",")
	for i, entry := range entries {
		match := rangeEntry.FindStringSubmatch(entry)
		if match == nil {
			continue
		}
		first, last := k.value(match[1]), k.value(match[2])
		if first < 0 || last < 0 {
			continue
		}
		if k.weekday && last == 0 && first > 0 {
			last = 7
		}
		if first > last {
			return "", fmt.Errorf("the range %s in the %s field runs backwards; write two ranges with a comma between them",
				entry, k.name)
		}
		if k.weekday && last%7 == 0 && match[4] == "" {
			step, _ := strconv.Atoi(match[3]) // There may be none.
			entries[i] = listRange(first, last, max(step, 1))
		}
	}
	return strings.Join(entries, ","), nil
}

// value returns the number that a word stands for, or -1.
func (k fieldKind) value(word string) int {
	if n, err := strconv.Atoi(word); err == nil {
		return n
	}
	return slices.Index(k.words, word[:3])
}

func listRange(first, last, step int) string {
	var values []string
	for value := first; value <= last; value += step {
		values = append(values, strconv.Itoa(value))
	}
	return strings.Join(values, ",")
}
