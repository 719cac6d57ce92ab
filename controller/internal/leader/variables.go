package leader

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tugctl/tug/controller/internal/secrets"
	"github.com/tugctl/tug/controller/internal/variables"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// checkOldValues refuses a rollback that would bring back a value which a stored secret has replaced.
func checkOldValues(p *project, target uint64, set secrets.Set) error {
	var later []*tugv1.Project
	for number, definition := range p.Definitions {
		if number > target {
			later = append(later, definition)
		}
	}
	names := variables.Superseded(p.Definitions[target], p.current(), later, set.Current())
	if len(names) == 0 {
		return nil
	}
	return status.Errorf(codes.FailedPrecondition, "release %d has its own value of %s, which a stored secret has replaced since; "+
		"deploy that release's file to run it with today's value, or pass --old-values if the old one is still good", target, strings.Join(names, ", "))
}

// checkOneVersion refuses to repeat a project that a failed release has left with two values of a secret.
func checkOneVersion(current *tugv1.Project) error {
	names := variables.OtherVersions(current, variables.UsedBy(current))
	if len(names) == 0 {
		return nil
	}
	return status.Errorf(codes.FailedPrecondition, "since a failed release, services run with different values of %s; "+
		"give all the stored value with `tugctl deploy`, or the one before with `tugctl secret rollback`", strings.Join(names, ", "))
}

// pendingNotices names the stored secrets for which a project, which may be nil, has another value,
// and those with whose value a release has failed.
func pendingNotices(project *tugv1.Project, set secrets.Set) (notices []string) {
	pending, failed, used := set.Pending(project), set.Failed(), variables.UsedBy(project)
	var taken, avoided []string
	for _, name := range failed {
		if slices.Contains(pending, name) {
			avoided = append(avoided, name)
		} else if used[name] != nil {
			taken = append(taken, name)
		}
	}
	if len(taken) > 0 {
		notices = append(notices, fmt.Sprintf("this uses the stored value of %s, with which a release has failed; %s",
			strings.Join(taken, ", "), variables.RollbackAdvice(taken)))
	}
	if len(avoided) > 0 {
		notices = append(notices, fmt.Sprintf("%s does not run with the stored value of %s, with which a release has failed; %s",
			project.Name, strings.Join(avoided, ", "), variables.RollbackAdvice(avoided)))
	}
	if pending = slices.DeleteFunc(pending, func(name string) bool { return slices.Contains(failed, name) }); len(pending) > 0 {
		notices = append(notices, fmt.Sprintf("%s does not run with the stored value of %s; `tugctl deploy` rolls that out",
			project.Name, strings.Join(pending, ", ")))
	}
	return notices
}

// secretNotices says where a release of a project does not take the value that was set last.
func secretNotices(project *tugv1.Project, set secrets.Set, restore *tugv1.RestoreRecord) []string {
	notices, stored := pendingNotices(project, set), set.Current()
	pending := set.Pending(project)
	own := slices.DeleteFunc(variables.Overridden(project, stored), func(name string) bool { return slices.Contains(pending, name) })
	if len(own) > 0 {
		notices = append(notices, strings.Join(own, ", ")+": the value that the file gives wins over the stored secret")
	}
	old := slices.DeleteFunc(slices.Sorted(maps.Keys(variables.UsedBy(project))), func(name string) bool {
		return !set.Restored || set.Stored[name].UpdatedAt.AsTime().After(restore.GetTakenAt().AsTime())
	})
	if len(old) > 0 {
		notices = append(notices, strings.Join(old, ", ")+": the stored value is the backup's; if it has changed since, use `tugctl secret set`")
	}
	return notices
}
