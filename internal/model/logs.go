package model

import (
	"bytes"
	"time"
)

// LogRetention is how long a log outlives its container, and how long the access log has a request.
const LogRetention = 7 * 24 * time.Hour

// LogSearch returns the test for LogsOptions.search.
func LogSearch(text string) func(line []byte) bool {
	wanted := bytes.ToLower([]byte(text))
	return func(line []byte) bool { return text == "" || bytes.Contains(bytes.ToLower(line), wanted) }
}
