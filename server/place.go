package server

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rein/rein"
)

// A place is how far a client has read. A [rein.Position] leaves out the sub-agents
// that are running there, so a place adds theirs. Reading starts again from before
// the first of them, and what the client has had is dropped.
type place struct {
	at    rein.Position
	subs  map[int64]*place // by the entry that began each
	calls map[string]int64 // that entry, for each call
}

// String gives the id of an SSE event: "12.0.0", or "12.0.0~9_4.20.0~9-3_2.0.0" with sub-agents.
func (p *place) String() string { return p.at.String() + p.below("") }

func (p *place) below(path string) string {
	if len(p.subs) == 0 {
		return ""
	}
	var b strings.Builder
	for _, seq := range slices.Sorted(maps.Keys(p.subs)) {
		sub, name := p.subs[seq], path+strconv.FormatInt(seq, 10)
		fmt.Fprintf(&b, "~%s_%v%s", name, sub.at, sub.below(name+"-"))
	}
	return b.String()
}

func parsePlace(id string) (*place, error) {
	bad, root := badInput("%.100q is not the id of an event", id), &place{}
	if id == "" {
		return root, nil
	} else if len(id) > 16<<10 || strings.Count(id, "-") > 2000 {
		return nil, bad
	}
	for i, part := range strings.Split(id, "~") {
		p := root
		if i > 0 {
			path, at, _ := strings.Cut(part, "_")
			for step := range strings.SplitSeq(path, "-") {
				seq, _ := strconv.ParseInt(step, 10, 64)
				if seq < 1 || seq > p.at.Seq {
					return nil, bad
				}
				p, part = p.sub(seq), at
			}
		}
		p.at, _ = rein.ParsePosition(part) // a bad one does not read back
	}
	if root.String() != id {
		return nil, bad
	}
	return root, nil
}

func (p *place) sub(seq int64) *place {
	if p.subs == nil {
		p.subs = map[int64]*place{}
	}
	if p.subs[seq] == nil {
		p.subs[seq] = &place{}
	}
	return p.subs[seq]
}

// anchor is where reading must start for nothing to be missed.
func (p *place) anchor() rein.Position {
	if len(p.subs) == 0 {
		return p.at
	}
	return rein.Position{Seq: slices.Min(slices.Collect(maps.Keys(p.subs))) - 1}
}

// advance moves past an event, and returns the part of it that is new, or nil.
// since is when the reading started.
func (p *place) advance(ev rein.Event, since time.Time) rein.Event {
	if end, ok := ev.(*rein.End); ok && end.Error != nil && end.Error.Origin == rein.OriginStore {
		return ev // the journal lacks it, so another entry will have its number
	}
	if _, wrapped := ev.(*rein.Child); wrapped || len(p.subs) > 0 {
		return p.sift(ev, since)
	}
	p.note(ev, true)
	p.at = ev.Head().Position()
	return ev
}

// sift is advance for events that may be repeats.
func (p *place) sift(ev rein.Event, since time.Time) rein.Event {
	head := ev.Head()
	switch ev := ev.(type) {
	case *rein.Child:
		if sub := p.subs[p.calls[ev.Call]]; sub != nil {
			if inner := sub.sift(ev.Event, since); inner != nil {
				return &rein.Child{Meta: ev.Meta, Call: ev.Call, Agent: ev.Agent, Event: inner}
			}
		}
	case *rein.Text:
		if n := head.TextAt - p.at.TextAt; head.Seq >= p.at.Seq && n > 0 {
			p.at.TextAt = head.TextAt
			return &rein.Text{Meta: ev.Meta, Delta: ev.Delta[max(0, len(ev.Delta)-n):]}
		}
	case *rein.Reasoning:
		if n := head.ReasoningAt - p.at.ReasoningAt; head.Seq >= p.at.Seq && n > 0 {
			p.at.ReasoningAt = head.ReasoningAt
			return &rein.Reasoning{Meta: ev.Meta, Delta: ev.Delta[max(0, len(ev.Delta)-n):]}
		}
	case *rein.Progress:
		if !head.Time.Before(since) {
			return ev
		}
	default:
		fresh := head.Seq > p.at.Seq
		if p.note(ev, fresh); !fresh {
			return nil
		}
		if p.at.Seq = head.Seq; endsDraft(ev) {
			p.at = rein.Position{Seq: head.Seq}
		}
		return ev
	}
	return nil
}

// note keeps track of the sub-agents that begin and end.
func (p *place) note(ev rein.Event, fresh bool) {
	switch ev := ev.(type) {
	case *rein.Delegated:
		if p.calls == nil {
			p.calls = map[string]int64{}
		}
		if p.calls[ev.Call] = ev.Seq; fresh {
			p.sub(ev.Seq)
		}
	case *rein.ToolEnd:
		if fresh {
			delete(p.subs, p.calls[ev.Call])
		}
		delete(p.calls, ev.Call)
	}
}

// endsDraft reports an entry after which the text of a reply starts from nothing.
func endsDraft(ev rein.Event) bool {
	switch ev.(type) {
	case *rein.Reply, *rein.Retry, *rein.Interrupted, *rein.TurnStart, *rein.Start, *rein.End:
		return true
	}
	return false
}
