package access

import (
	"bufio"
	"bytes"
	"context"
	"os"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/wait"
	"github.com/tugctl/tug/nodeagent/internal/journal"
)

const (
	// Level is the protocol level from which an ingress records requests.
	Level = 2

	// batchEntries bounds a message. An entry has at most about 2 KiB.
	batchEntries = 512
	// While it follows a log, a reader looks at it every pollEvery, and asks the ingress about drops every askEvery looks.
	pollEvery, askEvery = 200 * time.Millisecond, 25
)

// A Reader is the agent's access to what its ingress records.
type Reader struct {
	// Dir is the ingress's folder.
	Dir string
	// IsTooOld reports whether the ingress may be below Level.
	IsTooOld func() bool
}

// Delete removes every access log in the folder of an ingress that has stopped.
func Delete(dir string) error { return os.RemoveAll(storeIn(dir).Dir) }

// DeleteLog removes one project's access log.
func (r Reader) DeleteLog(owner *tugv1.LogOwner) error {
	return storeIn(r.Dir).Remove(journal.ProjectLog(owner.GetProject(), owner.GetProjectId()))
}

// Counts asks the ingress process.
func (r Reader) Counts() (*tugv1.IngressCounts, error) {
	conn, err := countsFolder(r.Dir).Dial()
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(askLimit))
	counts := &tugv1.IngressCounts{}
	return counts, protodelim.UnmarshalOptions{MaxSize: -1}.UnmarshalFrom(bufio.NewReader(conn), counts)
}

// countsOf returns nil if the ingress does not answer, or does not have the project.
func (r Reader) countsOf(project string) *tugv1.ProjectCounts {
	all, _ := r.Counts()
	for _, counts := range all.GetProjects() {
		if counts.GetProject() == project {
			return counts
		}
	}
	return nil
}

// Send answers an order, all but the first message. It fails only if send does, or ctx ends.
func (r Reader) Send(ctx context.Context, order *tugv1.AccessLogOrder, send func(*tugv1.SendAccessLogRequest) error) error {
	counts, options := r.countsOf(order.GetProject()), order.GetOptions()
	a := &answer{send: send, part: &tugv1.SendAccessLogRequest{}}
	if counts == nil && r.IsTooOld() {
		return a.fail("its ingress is too old to keep one; upgrade it")
	}
	log := storeIn(r.Dir).NewReader(journal.ProjectLog(order.GetProject(), order.GetProjectId()), options.GetSince().AsTime(), chosenBy(order))
	if options.GetUntil() != nil {
		log.Until = options.GetUntil().AsTime()
	}
	if options != nil && options.Tail != nil {
		count, err := log.Tail(int(options.GetTail()))
		if err != nil {
			return a.fail(err.Error())
		}
		a.part.Count = uint32(count)
	}
	for looks := 1; ; looks++ {
		if err := log.Read(a.add); err != nil {
			return a.fail(err.Error())
		}
		switch {
		case !options.GetFollow():
			a.addUnnoted(counts)
			if newest := log.Newest(); !newest.IsZero() {
				a.resumeAfter(newest)
			}
			return a.flush()
		case looks == 1:
			// The controller has read up to here with another order, whose answer told of these.
			a.told = counts.GetUnnoted()
		case looks%askEvery == 0:
			a.addUnnoted(r.countsOf(order.GetProject()))
		}
		if err := a.flush(); err != nil {
			return err
		}
		if !wait.Sleep(ctx, pollEvery) {
			return ctx.Err()
		}
	}
}

// chosenBy matches the whole lines that an order asks for.
func chosenBy(order *tugv1.AccessLogOrder) func(line []byte) bool {
	services, contains := order.GetServices(), model.LogSearch(order.GetOptions().GetSearch())
	return func(line []byte) bool {
		service, _, _ := bytes.Cut(line, []byte{' '})
		return (len(services) == 0 || slices.Contains(services, string(service))) && contains(line) &&
			parseEntry(time.Time{}, string(line)) != nil
	}
}

// An answer gathers lines into messages.
type answer struct {
	send func(*tugv1.SendAccessLogRequest) error
	part *tugv1.SendAccessLogRequest
	// told counts the dropped entries that were reported before the log mentioned them.
	told uint64
}

func (a *answer) add(line journal.Line) error {
	switch line.Kind {
	case journal.Text:
		a.part.Entries = append(a.part.Entries, parseEntry(line.Time, string(line.Text)))
	case journal.Dropped:
		known := min(a.told, line.Count)
		a.told -= known
		a.gap().Dropped += line.Count - known
	case journal.Outrun:
		a.gap().Outrun = true
		return nil
	}
	if a.resumeAfter(line.Time); len(a.part.Entries) < batchEntries {
		return nil
	}
	return a.flush()
}

// addUnnoted tells of the drops that the log cannot mention while the disk fails.
func (a *answer) addUnnoted(counts *tugv1.ProjectCounts) {
	if counts.GetUnnoted() > a.told {
		a.gap().Dropped += counts.GetUnnoted() - a.told
		a.gap().DiskProblem, a.told = counts.GetProblem(), counts.GetUnnoted()
	}
}

func (a *answer) resumeAfter(t time.Time) { a.part.Resume = timestamppb.New(t.Add(time.Nanosecond)) }

func (a *answer) gap() *tugv1.AccessGap {
	if a.part.Gap == nil {
		a.part.Gap = &tugv1.AccessGap{}
	}
	return a.part.Gap
}

func (a *answer) fail(problem string) error {
	a.gap().Problem = problem
	return a.flush()
}

func (a *answer) flush() error {
	part := a.part
	if part.Resume == nil && part.Gap == nil {
		return nil
	}
	a.part = &tugv1.SendAccessLogRequest{}
	return a.send(part)
}
