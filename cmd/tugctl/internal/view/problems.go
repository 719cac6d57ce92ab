package view

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client"
	"github.com/tugctl/tug/internal/client/describe"
	"github.com/tugctl/tug/internal/english"
)

// problem is the replicas of a service that fail in one way, so that fifty take no more space than one.
// On an offline node it is the replicas of any service.
type problem struct {
	first  *tugv1.ReplicaStatus
	others []*tugv1.ReplicaStatus
	// logged means that the release's failure has shown its log lines already.
	logged bool
}

// problems leaves out the replicas that are well, or that are meant to end.
func problems(project *tugv1.ProjectStatus) (all []*problem) {
	type symptom struct {
		subject, state string
		exitCode       int32
		exited, oom    bool
	}
	known := map[symptom]*problem{}
	for _, r := range project.GetReplicas() {
		p, d := &problem{first: r}, r.GetStatus().GetDiagnosis()
		if len(p.lines()) == 0 {
			continue
		}
		key := symptom{
			r.GetService(), describe.ReplicaState(r), d.GetExitCode(), d != nil && d.ExitCode != nil, d.GetOomKilled(),
		}
		if r.GetNodeOffline() {
			key.subject = r.GetNode()
		}
		if known[key] != nil {
			known[key].others = append(known[key].others, r)
			continue
		}
		p.logged = slices.Equal(d.GetLogLines(), project.GetRelease().GetFailure().GetDiagnosis().GetLogLines())
		known[key], all = p, append(all, p)
	}
	return all
}

func (p *problem) lines() (lines []string) {
	r := p.first
	crashes := r.GetStatus().GetCrashes()
	switch {
	case client.IsDone(r), r.GetRun() != "" && !r.GetNodeOffline(), !r.GetNodeOffline() && (client.IsLeaving(r) || client.IsReady(r) && crashes == 0):
		return nil
	case r.GetNodeOffline():
		names := []string{describe.ReplicaName(r)}
		for _, other := range p.others {
			names = append(names, describe.ReplicaName(other))
		}
		format := "The agent of %s is not connected, so %s may still be running there."
		if r.GetNodeSilent() {
			format = "The agent of %s is not connected, but other nodes reach the node. Nothing there looks after %s."
		}
		lines = append(lines, fmt.Sprintf(format, r.GetNode(), english.List(slices.Compact(names), describe.LongList)))
	case client.IsReady(r):
		lines = append(lines, "It crashed a short while ago; `tugctl events` has the exit code.")
	case r.GetStatus().GetState() == tugv1.ContainerState_CONTAINER_STATE_UNREADY:
		lines = append(lines, "It is running, but its health check has begun to fail.")
	}
	if crashes > 1 {
		lines = append(lines, fmt.Sprintf("It has failed %d times in a row.", crashes))
	}
	diagnosis := proto.CloneOf(r.GetStatus().GetDiagnosis())
	if p.logged && diagnosis != nil {
		diagnosis.LogLines = nil
	}
	lines = append(lines, describe.Failure(&tugv1.Failure{Diagnosis: diagnosis})...)
	if len(p.others) > 0 && !r.GetNodeOffline() {
		var others []string
		for _, other := range p.others {
			others = append(others, describe.ReplicaName(other)+" on "+other.GetNode())
		}
		lines = append(lines, "In the same state: "+english.List(others, describe.ShortList))
	}
	return lines
}
