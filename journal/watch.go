package journal

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/rein/rein/journal/internal/hub"
)

// A pass yields the entries that were added since it was last called.
type pass func(yield func(Entry) error) error

var errBreak = errors.New("the reader stopped")

// entries makes one pass or, given a hub, another at every wake-up and, unless
// poll is zero, at that interval.
func entries(ctx context.Context, id string, appended *hub.Hub, poll time.Duration, start func() pass) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		var wake <-chan struct{}
		var tick <-chan time.Time
		if appended != nil {
			var stop func()
			wake, stop = appended.Listen(id)
			defer stop()
			tick = time.Tick(poll)
		}
		for next := start(); ; {
			err := next(func(e Entry) error {
				if !yield(e, nil) {
					return errBreak
				}
				return nil
			})
			if err == nil && appended != nil {
				select {
				case <-wake:
					continue
				case <-tick:
					continue
				case <-ctx.Done():
					err = ctx.Err()
				}
			}
			if err != nil && !errors.Is(err, errBreak) {
				yield(Entry{}, err)
			}
			return
		}
	}
}
