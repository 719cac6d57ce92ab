package proxy

import "strings"

// hostName reduces a Host header or a server name to the form that routes use.
func hostName(host string) string {
	host, _, _ = strings.Cut(host, ":")
	return strings.ToLower(strings.TrimSuffix(host, "."))
}

// portIn returns the port that a Host header names, or "".
func portIn(host string) string {
	_, port, _ := strings.Cut(host[strings.LastIndexByte(host, ']')+1:], ":")
	if strings.Trim(port, "0123456789") != "" {
		return ""
	}
	return port
}

// isPlainHost reports whether a Host header is only a name and a port. Rails reads "a.test:80,b.test" as b.test,
// and a parser of URLs reads "%62.test" so, which would lead round the guards of b.test.
func isPlainHost(host string) bool {
	name, port, _ := strings.Cut(host, ":")
	return port == portIn(host) && !strings.ContainsFunc(name, func(r rune) bool {
		return !isAlphanumeric(r) && r != '.' && r != '-' && r != '_'
	})
}

func isAlphanumeric(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
}
