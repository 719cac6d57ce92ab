package project

import (
	"context"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Preview makes the checks of a preparation, and says what its release would do to the project's
// lasting folders. It blocks, and changes and fetches nothing.
func (s *Set) Preview(ctx context.Context, question *tugv1.PreviewResponse) (notices []string, err error) {
	name, plan := question.GetProject(), question.GetPreparation()
	if err := newWorker(s.node, name, nil).check(ctx, plan); err != nil {
		return nil, err
	}
	return s.node.Files.Preview(ctx, name, plan, question.GetTrees())
}
