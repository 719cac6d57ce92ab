package traefik

import (
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/tugctl/tug/internal/validate"
)

const (
	maxRuleLength = 16 << 10
	maxRuleDepth  = 32
	// maxMatches bounds the pairs of a host and a path, in one rule and in all.
	maxMatches = 2000
	// anyHost is the host of a match that names none.
	anyHost = ""
)

var (
	errTooManyMatches = fmt.Errorf("it makes more than %d pairs of a host and a path; split the project", maxMatches)
	// catchAll matches the patterns for every host, in the syntax of v2 and of v3.
	catchAll = regexp.MustCompile(`^(\{\w+:\.[+*]\}|\^?\.[+*]\$?)$`)
)

// A match is the requests for a host whose path starts with some text.
type match struct{ host, prefix string }

// intersect returns the requests that are in both, if there are any.
func (m match) intersect(other match) (match, bool) {
	if len(other.prefix) > len(m.prefix) {
		m, other = other, m
	}
	if m.host == anyHost {
		m.host = other.host
	}
	return m, (other.host == anyHost || other.host == m.host) && strings.HasPrefix(m.prefix, other.prefix)
}

// A grammar gives a meaning to an expression of calls. Traefik's rules and constraints are both expressions of Go.
type grammar[T any] struct {
	call    func(name string, args []string) (T, error)
	and, or func(a, b T) (T, error)
	not     func(T) (T, error)
}

func (g grammar[T]) parse(text string) (zero T, err error) {
	if len(text) > maxRuleLength {
		return zero, fmt.Errorf("it is longer than %d KiB; split it", maxRuleLength>>10)
	}
	expr, err := parser.ParseExpr(text)
	if err != nil {
		return zero, errSyntax
	}
	return g.evaluate(expr, 0)
}

var errSyntax = errors.New("it cannot be read; write calls such as Host(`example.com`), with backticks, joined by && and ||")

func (g grammar[T]) evaluate(expr ast.Expr, depth int) (zero T, err error) {
	if depth > maxRuleDepth {
		return zero, fmt.Errorf("it nests more than %d deep; simplify it", maxRuleDepth)
	}
	switch e := expr.(type) {
	case *ast.ParenExpr:
		return g.evaluate(e.X, depth+1)
	case *ast.UnaryExpr:
		if e.Op != token.NOT {
			break
		}
		inner, err := g.evaluate(e.X, depth+1)
		if err != nil {
			return zero, err
		}
		return g.not(inner)
	case *ast.BinaryExpr:
		join := map[token.Token]func(a, b T) (T, error){token.LAND: g.and, token.LOR: g.or}[e.Op]
		if join == nil {
			break
		}
		left, err := g.evaluate(e.X, depth)
		if err != nil {
			return zero, err
		}
		right, err := g.evaluate(e.Y, depth)
		if err != nil {
			return zero, err
		}
		return join(left, right)
	case *ast.CallExpr:
		if name, args := arguments(e); len(args) > 0 {
			return g.call(name, args)
		}
	}
	return zero, errSyntax
}

// arguments returns none unless all are strings.
func arguments(call *ast.CallExpr) (name string, args []string) {
	function, ok := call.Fun.(*ast.Ident)
	if !ok {
		return "", nil
	}
	for _, arg := range call.Args {
		literal, ok := arg.(*ast.BasicLit)
		if !ok || literal.Kind != token.STRING {
			return "", nil
		}
		text, err := strconv.Unquote(literal.Value)
		if err != nil {
			return "", nil
		}
		args = append(args, text)
	}
	return function.Name, args
}

// parseRule returns the requests that a rule matches.
func parseRule(text string) ([]match, error) {
	// work bounds all the products of a rule together.
	work := 50 * maxMatches
	return grammar[[]match]{
		call: matcher,
		or:   func(a, b []match) ([]match, error) { return bounded(append(a, b...)) },
		and: func(a, b []match) (both []match, err error) {
			if work -= len(a) * len(b); work < 0 {
				return nil, errTooManyMatches
			}
			for _, x := range a {
				for _, y := range b {
					if m, ok := x.intersect(y); ok {
						both = append(both, m)
					}
				}
			}
			return bounded(both)
		},
		not: func([]match) ([]match, error) {
			return nil, errors.New("a route cannot exclude requests with !; remove that part, since the route with the longest path wins")
		},
	}.parse(text)
}

func bounded(matches []match) ([]match, error) {
	if len(matches) > maxMatches {
		return nil, errTooManyMatches
	}
	return matches, nil
}

func matcher(name string, args []string) (matches []match, err error) {
	for _, arg := range args {
		m := match{anyHost, "/"}
		switch function := strings.ToLower(name); {
		case arg == "":
			err = fmt.Errorf("%s has a blank argument; %s", name, unsetHint)
		case (function == "hostregexp" || function == "host") && catchAll.MatchString(arg):
		case function == "host" || function == "hostheader":
			m.host, err = strings.ToLower(arg), checkHost(arg)
		case function == "pathprefix":
			m.prefix, err = arg, checkPrefix(arg)
		case function == "path":
			err = errors.New("a route cannot match one exact Path; use PathPrefix, if all that starts so may be served")
		case function == "hostregexp":
			err = errors.New("a route cannot match by HostRegexp; list the hosts with Host, or use a wildcard host in x-tug.ingress")
		case function == "clientip":
			err = errors.New("a route cannot match by ClientIP; use an ipAllowList middleware")
		default:
			err = fmt.Errorf("a route cannot match by %s; use only Host and PathPrefix", name)
		}
		if err != nil {
			return nil, err
		}
		matches = append(matches, m)
	}
	return bounded(matches)
}

func checkHost(host string) error {
	switch {
	case strings.HasSuffix(host, ".") || strings.HasPrefix(host, "."):
		return fmt.Errorf("the host %q starts or ends with a dot; %s", host, unsetHint)
	case strings.Contains(host, "*"):
		return fmt.Errorf("%q is a wildcard; list the hosts, or write this route in x-tug.ingress", host)
	}
	return validate.RouteHost(strings.ToLower(host))
}

func checkPrefix(prefix string) error {
	isClean := prefix == "/" || path.IsAbs(prefix) && path.Clean(prefix) == strings.TrimSuffix(prefix, "/") && prefix != "//"
	if !isClean || len(prefix) > 255 || strings.ContainsAny(prefix, `{}?#*%\ `) {
		return fmt.Errorf("%q is not a plain path; write one such as /api, with no pattern or escape", prefix)
	}
	return nil
}

// satisfies reports whether a container's labels meet a provider's constraints.
func satisfies(constraints string, labels map[string]string) (bool, error) {
	return grammar[bool]{
		call: func(name string, args []string) (bool, error) {
			switch {
			case len(args) != 2:
			case name == "Label":
				return labels[args[0]] == args[1], nil
			case name == "LabelRegex":
				return regexp.MatchString(args[1], labels[args[0]])
			}
			return false, errors.New("it cannot be read; use Label(`name`, `value`) and LabelRegex")
		},
		and: func(a, b bool) (bool, error) { return a && b, nil },
		or:  func(a, b bool) (bool, error) { return a || b, nil },
		not: func(a bool) (bool, error) { return !a, nil },
	}.parse(constraints)
}
