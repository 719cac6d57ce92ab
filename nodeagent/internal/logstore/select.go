package logstore

import (
	"context"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// A Source passes one container's lines to emit, which may keep them, and may block. It stops at emit's first error.
type Source func(ctx context.Context, options *tugv1.LogsOptions, emit func(*tugv1.LogLine) error) error

// Select passes on the lines that options choose, from a source that may give more. For a tail it reads the source
// twice, and so holds no line in memory.
func Select(ctx context.Context, read Source, options *tugv1.LogsOptions, emit func(*tugv1.LogLine) error) error {
	contains := model.LogSearch(options.GetSearch())
	since, until := options.GetSince().AsTime(), options.GetUntil().AsTime()
	readMatches := func(follow bool, handle func(*tugv1.LogLine) error) error {
		span := &tugv1.LogsOptions{Follow: follow, Since: options.GetSince(), Until: options.GetUntil()}
		return read(ctx, span, func(line *tugv1.LogLine) error {
			at := line.GetTime().AsTime()
			if at.Before(since) || span.Until != nil && at.After(until) || !contains(line.GetText()) {
				return nil
			}
			return handle(line)
		})
	}
	if options == nil || options.Tail == nil {
		return readMatches(options.GetFollow(), emit)
	}
	total, passed := 0, 0
	if err := readMatches(false, func(*tugv1.LogLine) error { total++; return nil }); err != nil {
		return err
	}
	return readMatches(options.GetFollow(), func(line *tugv1.LogLine) error {
		if passed++; passed <= total-int(options.GetTail()) || passed > total && !options.GetFollow() {
			return nil
		}
		return emit(line)
	})
}
