package yamlfile

import "strings"

// Closest returns the known word that word is likely a misspelling of, if any.
func Closest(word string, known []string) (best string) {
	limit := min((len(word)+2)/3, 3)
	for _, candidate := range known {
		if len(word) > len(candidate)+limit {
			continue
		}
		if d := editDistance(strings.ToLower(word), candidate); d <= limit {
			best, limit = candidate, d-1
		}
	}
	return best
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
