package deploy

import (
	"context"
	"fmt"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/validate"
)

// revision starts to ask git about files that are open, which takes a while in a large work tree.
// await gives nil if there is neither a commit nor a message.
func (f *Files) revision(ctx context.Context, message string, report func(Event)) (await func() *tugv1.Revision) {
	revision, asked := &tugv1.Revision{Message: tidyMessage(message)}, make(chan error, 1)
	go func() {
		var err error
		revision.Commit, revision.Dirty, err = f.source.Commit(ctx)
		asked <- err
	}()
	return func() *tugv1.Revision {
		if err := <-asked; err != nil {
			report(Notices{fmt.Sprintf("the history will show no commit, since git cannot say which it is: %v", err)})
		}
		if revision.Commit == "" && revision.Message == "" {
			return nil
		}
		return revision
	}
}

// tidyMessage cuts a long message, since CI passes on whatever a commit's author wrote, and that must not fail a deploy.
func tidyMessage(message string) string {
	const more = "..."
	message = strings.TrimSpace(strings.ReplaceAll(strings.ToValidUTF8(message, "\ufffd"), "\r\n", "\n"))
	if len(message) > validate.MaxMessage {
		return strings.ToValidUTF8(message[:validate.MaxMessage-len(more)], "") + more
	}
	return message
}
