package release

import (
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// keptUnchanged is how many unchanged deploys a release remembers.
const keptUnchanged = 5

// NoteUnchanged records on the newest release a deploy that gave the same project, if its revision is news.
// A release of its own would push out a release that a rollback can use.
func NoteUnchanged(d *state.Draft, request Request) (noted bool) {
	asked, last := request.Revision, lastRevision(d.Newest())
	newCommit := asked.GetCommit() != "" && (asked.Commit != last.GetCommit() || asked.Dirty != last.GetDirty())
	newMessage := asked.GetMessage() != "" && asked.Message != last.GetMessage()
	if !newCommit && !newMessage {
		return false
	}
	release := proto.CloneOf(d.Newest())
	release.UnchangedDeploys = append(release.UnchangedDeploys,
		&tugv1.UnchangedDeploy{Time: timestamppb.New(d.World.Now), Author: request.Author, Revision: asked})
	release.UnchangedDeploys = release.UnchangedDeploys[max(0, len(release.UnchangedDeploys)-keptUnchanged):]
	d.Releases[release.Number] = release
	return true
}

// lastRevision returns that of the last deploy that gave a release's project.
func lastRevision(r *tugv1.Release) *tugv1.Revision {
	if again := r.GetUnchangedDeploys(); len(again) > 0 {
		return again[len(again)-1].Revision
	}
	return r.GetRevision()
}

// commitOf returns the revision for a release that builds on r, or nil.
func commitOf(r *tugv1.Release) *tugv1.Revision {
	if last := lastRevision(r); last.GetCommit() != "" {
		return &tugv1.Revision{Commit: last.Commit, Dirty: last.Dirty}
	}
	return nil
}
