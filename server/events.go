package server

import (
	"cmp"
	"context"
	"iter"
	"net/http"
	"time"

	"github.com/rein/rein"
	"github.com/rein/rein/internal/clip"
)

func (h *Handler) events(r *request) error {
	query := r.URL.Query()
	p, err := parsePlace(cmp.Or(r.Header.Get("Last-Event-ID"), query.Get("after")))
	if err != nil {
		return err
	} else if p.at.Seq > r.info.Last.Seq {
		return badInput("event %v is past the session's end, entry %d: read it again from the start", p.at, r.info.Last.Seq)
	}
	out := newStream(r.w)
	defer out.close()
	// What is stored already goes out in full buffers, and not in a write for each event.
	stored := int64(0)
	if p.at.Seq < r.info.Last.Seq {
		stored = r.info.Last.Seq
	}
	err = h.follow(r.Context(), r.info.ID, p, query.Get("follow") != "false" && r.Method != http.MethodHead, func(ev rein.Event) bool {
		return out.queue("id: "+p.String()+"\n", h.show(r.owner, ev), ev.Head().Seq >= stored)
	})
	if err != nil && r.Context().Err() == nil {
		out.send("event: problem\n", h.explain(r.Context(), err))
	}
	return nil
}

// follow passes see the events after p, and moves p along. It reads the session
// while that is open here and the store otherwise, so it keeps nothing in memory.
// With wait it goes on until see returns false, ctx ends or the handler stops.
func (h *Handler) follow(ctx context.Context, id string, p *place, wait bool, see func(rein.Event) bool) error {
	for {
		last := !wait || h.life.Err() != nil
		events, done := h.stored(id).Events(ctx, p.anchor()), func() bool { return false }
		if !last {
			events, done = h.source(ctx, id, p.anchor())
		}
		more, err := relay(events, p, see)
		if switched := done(); !more || last || ctx.Err() != nil || err != nil && !switched {
			return cmp.Or(ctx.Err(), err)
		}
	}
}

func relay(events iter.Seq2[rein.Event, error], p *place, see func(rein.Event) bool) (more bool, err error) {
	since := time.Now()
	for ev, err := range events {
		if err != nil {
			return true, err
		}
		for ev != nil {
			var part rein.Event
			part, ev = cut(ev)
			if part = p.advance(part, since); part != nil && !see(part) {
				return false, nil
			}
		}
	}
	return true, nil
}

// cut returns the first part of a long delta and the rest, or any other event and nil.
// So a client that is cut off in a long reply does not have to read it all again.
func cut(ev rein.Event) (first, rest rein.Event) {
	switch ev := ev.(type) {
	case *rein.Child:
		if first, rest = cut(ev.Event); rest != nil {
			a, b := *ev, *ev
			a.Event, b.Event = first, rest
			return &a, &b
		}
	case *rein.Text:
		if n, at := len(clip.Head(ev.Delta, maxPiece)), ev.Meta; n < len(ev.Delta) {
			at.TextAt -= len(ev.Delta) - n
			return &rein.Text{Meta: at, Delta: ev.Delta[:n]}, &rein.Text{Meta: ev.Meta, Delta: ev.Delta[n:]}
		}
	case *rein.Reasoning:
		if n, at := len(clip.Head(ev.Delta, maxPiece)), ev.Meta; n < len(ev.Delta) {
			at.ReasoningAt -= len(ev.Delta) - n
			return &rein.Reasoning{Meta: at, Delta: ev.Delta[:n]}, &rein.Reasoning{Meta: ev.Meta, Delta: ev.Delta[n:]}
		}
	}
	return ev, nil
}
