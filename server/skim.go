package server

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/rein/rein"
	"github.com/rein/rein/journal"
)

// skim passes see a session's own entries of some types, and perhaps others. It decodes
// no more than those and loads no media, which is nearly all the cost of a long journal.
func (h *Handler) skim(ctx context.Context, id string, see func(rein.Event), types ...string) error {
	for entry, err := range h.opts.Store.Read(ctx, id, 0) {
		if err != nil {
			return err
		}
		_, rest, _ := bytes.Cut(entry.Data, []byte(","))
		rest, second := bytes.CutPrefix(rest, []byte(`"type":"`)) // unless the line was mended by hand
		if kind, _, _ := bytes.Cut(rest, []byte(`"`)); second && !slices.Contains(types, string(kind)) {
			continue
		}
		ev, err := rein.ParseEvent(entry.Data)
		if err != nil {
			return fmt.Errorf("%w: session %s, entry %d: %w", journal.ErrDamaged, id, entry.Seq, err)
		}
		see(ev)
	}
	return nil
}
