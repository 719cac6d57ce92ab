package access

import (
	"net/netip"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// The most bytes that an entry has of each text, as written. What is longer ends in cutMark.
const (
	maxMethod, maxName, maxPath, maxQuery, maxParameter = 24, 255, 1024, 256, 32

	cutMark = "..."
)

// An entry is a request as the ingress knows it, secrets and all.
type entry struct {
	service, replica     string
	client               netip.Addr
	method, host, target string
	status               int
	duration             time.Duration
	bytes                int64
	grpcStatus           codes.Code
	isGRPC, aborted      bool
}

// The fields of a line, which single spaces part. Any may be empty. A later release may add more at the end.
const (
	fieldService = iota
	fieldReplica
	fieldClient
	fieldMethod
	fieldHost
	fieldPath
	fieldStatus
	fieldMicroseconds
	fieldBytes
	fieldGRPCStatus
	fieldAborted
	fieldCount
)

// appendTo writes the entry as a line of the log, without its secrets.
func (e *entry) appendTo(line []byte) []byte {
	service := e.service
	// The replicas of a pooled route belong to several services.
	if slot := strings.LastIndexByte(e.replica, '-'); slot > 0 {
		service = e.replica[:slot]
	}
	line = append(appendText(line, service, maxName), ' ')
	line = append(appendText(line, e.replica, maxName), ' ')
	line = append(e.client.WithZone("").Unmap().AppendTo(line), ' ')
	line = append(appendText(line, e.method, maxMethod), ' ')
	host, _, _ := strings.Cut(e.host, ":")
	line = append(appendText(line, strings.ToLower(strings.TrimSuffix(host, ".")), maxName), ' ')
	line = append(appendTarget(line, e.target), ' ')
	line = append(strconv.AppendInt(line, int64(e.status), 10), ' ')
	line = append(strconv.AppendInt(line, e.duration.Microseconds(), 10), ' ')
	line = append(strconv.AppendInt(line, e.bytes, 10), ' ')
	if e.isGRPC {
		line = strconv.AppendUint(line, uint64(e.grpcStatus), 10)
	}
	if line = append(line, ' '); e.aborted {
		line = append(line, "aborted"...)
	}
	return line
}

// appendTarget writes a request's path, and the names in its query. It leaves out a user and password, a fragment,
// and the parameters of path segments, such as ";jsessionid=".
func appendTarget(line []byte, target string) []byte {
	target, _, _ = strings.Cut(target, "#")
	path, query, hasQuery := strings.Cut(target, "?")
	if !strings.HasPrefix(path, "/") {
		_, rest, _ := strings.Cut(path, "://")
		_, path, _ = strings.Cut(rest, "/")
		line = append(line, '/')
	}
	for end := len(line) + maxPath; path != "" && len(line) <= end; {
		plain, parameters, found := strings.Cut(path, ";")
		line, path = appendText(line, plain, end-len(line)), ""
		if found && len(line) <= end {
			line = append(line, ';')
			if next := strings.IndexByte(parameters, '/'); next >= 0 {
				path = parameters[next:]
			}
		}
	}
	if hasQuery {
		line = appendQuery(append(line, '?'), query)
	}
	return line
}

// appendQuery writes "a=1&b=2" as "a=&b=". It leaves out whatever may be a value by itself: a part with no "=", one
// whose only "=" may be base64's padding, and one whose name does not look like a name.
func appendQuery(line []byte, query string) []byte {
	start := len(line)
	for part := range strings.SplitSeq(query, "&") {
		name, value, _ := strings.Cut(part, "=")
		if value == "" || value[0] == '=' || !isParameterName(name) {
			continue
		}
		if len(line)-start+len(name) > maxQuery {
			return append(line, cutMark...)
		}
		if len(line) > start {
			line = append(line, '&')
		}
		line = append(append(line, name...), '=')
	}
	return line
}

func isParameterName(name string) bool {
	return name != "" && len(name) <= maxParameter && !strings.ContainsFunc(name, func(c rune) bool {
		return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9') && !strings.ContainsRune("_-.[]", c)
	})
}

// appendText percent-encodes all but printable ASCII, and cuts the result at limit.
func appendText(line []byte, text string, limit int) []byte {
	const hex = "0123456789ABCDEF"
	end := len(line) + limit
	for i := range len(text) {
		switch c := text[i]; {
		case len(line) >= end:
			return append(line, cutMark...)
		case c > ' ' && c <= '~':
			line = append(line, c)
		default:
			line = append(line, '%', hex[c>>4], hex[c&15])
		}
	}
	return line
}

// parseEntry returns nil for a line that a crash has damaged.
func parseEntry(at time.Time, line string) *tugv1.AccessEntry {
	fields := strings.Split(line, " ")
	damaged := len(fields) < fieldCount || strings.ContainsFunc(line, func(c rune) bool { return c < ' ' || c > '~' })
	if damaged {
		return nil
	}
	number := func(field int) uint64 {
		n, err := strconv.ParseUint(fields[field], 10, 63)
		damaged = damaged || err != nil
		return n
	}
	e := &tugv1.AccessEntry{
		Time: timestamppb.New(at), Service: fields[fieldService], Replica: fields[fieldReplica],
		Client: fields[fieldClient], Method: fields[fieldMethod], Host: fields[fieldHost], Path: fields[fieldPath],
		Status: uint32(number(fieldStatus)), Bytes: number(fieldBytes), Aborted: fields[fieldAborted] != "",
		Duration: durationpb.New(time.Duration(number(fieldMicroseconds)) * time.Microsecond),
	}
	if fields[fieldGRPCStatus] != "" {
		e.GrpcStatus = new(uint32(number(fieldGRPCStatus)))
	}
	if damaged {
		return nil
	}
	return e
}
