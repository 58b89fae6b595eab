package rein

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rein/rein/journal"
)

// Bounds on what a session keeps for its readers.
const (
	tailEntries      = 128 // of a stored session
	maxProgress      = 256
	maxProgressBytes = 8 << 10
)

// A draft is what a session has that is not in its journal.
type draft struct {
	text, reasoning strings.Builder // of the reply being written
	progress        []*Progress     // the latest
	reports         int             // how many there have been
}

func voidsDraft(ev Event) bool {
	switch ev.(type) {
	case *Reply, *Retry, *Interrupted, *TurnStart, *Start, *End:
		return true
	}
	return false
}

// publish sends a running call's event.
func (s *Session) publish(ev Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	progress, ok := ev.(*Progress)
	if !ok {
		_ = s.recordLocked(false, ev)
		return
	}
	s.stamp(ev, s.seq, time.Now().UTC())
	d := &s.draft
	d.progress, d.reports = append(d.progress[max(0, len(d.progress)-maxProgress+1):], progress), d.reports+1
	s.bell.ring()
}

// trimmedTail returns the tail with room for more. When it is full, it loses what
// the store has too, and what no reader can ask for again.
func (s *Session) trimmedTail() []Event {
	keep := int64(len(s.tail))
	if len(s.tail) < cap(s.tail) {
		return s.tail
	}
	if s.sealed {
		keep = min(keep, s.seq-s.bell.slowest(s))
	}
	if s.journal != nil {
		keep = min(keep, tailEntries)
	}
	// It is a copy, since readers hold the old array.
	return append(make([]Event, 0, 2*keep+8), s.tail[int64(len(s.tail))-keep:]...)
}

// A bell wakes the readers of a session and of its sub-agents. It never waits for them.
type bell struct {
	mu      sync.Mutex
	readers []ringer
}

// A ringer has its cursor's channel at hand: every delta rings, and finds the cache cold.
type ringer struct {
	wake chan struct{}
	*cursor
}

func (b *bell) ring() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, c := range b.readers {
		select {
		case c.wake <- struct{}{}:
		default:
		}
	}
}

// slowest returns the last entry that all the readers of s have passed on.
func (b *bell) slowest(s *Session) int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	seq := s.seq
	for _, c := range b.readers {
		if c.s == s {
			seq = min(seq, c.passed)
		}
	}
	return seq
}

// Events yields the events after a position and waits for more, until ctx ends or
// the session closes. A reader may be slow, or come back with the position of the
// last event it saw: text has no gap and no repeat. A sub-agent that is running at
// that position is replayed from its start.
func (s *Session) Events(ctx context.Context, after Position) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		if now := s.Snapshot().Position; after.Seq > now.Seq {
			yield(nil, fmt.Errorf("%w: position %v is past the session's end, %v", ErrInput, after, now))
			return
		}
		reader := s.follow(after)
		defer reader.close()
		if err := reader.read(ctx, untilClosed, func(ev Event) bool { return yield(ev, nil) }); err != nil {
			yield(nil, err)
		}
	}
}

// A cursor is one reader's place in a session. It queues nothing: it pulls from
// the journal and the draft, so a slow reader costs the loop no time or memory.
type cursor struct {
	s      *Session // nil when only the store has the session
	stored Stored
	pos    Position
	run    string

	passed   int64    // pos.Seq as the session may read it, under its lock
	from     Position // where it began: older progress is not repeated
	joined   int      // the count of progress reports at that moment
	reports  int      // the count that it has dealt with
	children []*childCursor
	blind    bool // to the sub-agents that were running where it began, until it needs them
	wake     chan struct{}

	see  func(Event) bool
	done bool // see has returned false
}

type childCursor struct {
	cursor
	link *Delegated
}

func (s *Session) follow(from Position) *cursor {
	c := &cursor{s: s, stored: s.stored, pos: from, from: from, wake: make(chan struct{}, 1)}
	s.mu.Lock()
	c.joined, c.passed = s.draft.reports, from.Seq
	c.rejoin(&s.state)
	s.mu.Unlock()
	s.bell.mu.Lock()
	defer s.bell.mu.Unlock()
	s.bell.readers = append(s.bell.readers, ringer{c.wake, c})
	return c
}

// rejoin picks up the sub-agents that had begun and not ended where the cursor began.
func (c *cursor) rejoin(st *state) {
	for _, d := range st.delegations {
		if d.Seq <= c.from.Seq && (d.end == 0 || d.end > c.from.Seq) {
			c.adopt(d.Delegated)
		}
	}
}

// lookBack is rejoin for a reader of the store. It reads from so many entries before
// the cursor's beginning, and from further back until it has that turn's reply.
func (c *cursor) lookBack(ctx context.Context, entries int64) error {
	var open []*Delegated
	after := max(0, c.from.Seq-entries)
	whole := after == 0
	for ev, err := range c.stored.decode(ctx, c.stored.Store.Read(ctx, c.stored.ID, after)) {
		if err != nil {
			return err
		} else if ev.Head().Seq > c.from.Seq {
			break
		}
		switch ev := ev.(type) {
		case *Reply:
			whole = true
		case *Delegated:
			open = append(open, ev)
		case *ToolEnd:
			open = slices.DeleteFunc(open, func(link *Delegated) bool { return link.Call == ev.Call })
		}
	}
	if !whole {
		return c.lookBack(ctx, 4*entries)
	}
	for _, link := range open {
		c.adopt(link)
	}
	return nil
}

func (c *cursor) close() {
	b := c.s.bell
	b.mu.Lock()
	defer b.mu.Unlock()
	b.readers = slices.DeleteFunc(b.readers, func(r ringer) bool { return r.cursor == c })
}

func untilClosed(s *Session) bool { return s.gone }

// read passes events to see until it returns false, or until the last event before over.
func (c *cursor) read(ctx context.Context, over func(*Session) bool, see func(Event) bool) error {
	c.see = see
	for ended := ctx.Done(); ; {
		last, err := c.drain(ctx, over)
		if c.done {
			return nil
		} else if err != nil || last {
			return err
		}
		if ended == nil { // much cheaper than a select
			<-c.wake
			continue
		}
		select {
		case <-c.wake:
		case <-ended:
			return context.Cause(ctx)
		}
	}
}

// drain passes on everything that there is now, and reports whether over held at that moment.
func (c *cursor) drain(ctx context.Context, over func(*Session) bool) (bool, error) {
	s := c.s
	if s == nil {
		return false, c.catchUp(ctx)
	}
	s.mu.Lock()
	last, seq, tail := over(s), s.seq, s.tail
	c.passed = c.pos.Seq
	text, reasoning, progress, reports := s.draft.text.String(), s.draft.reasoning.String(), s.draft.progress, s.draft.reports
	if s.run != nil {
		c.run = s.run.id
	}
	s.mu.Unlock()

	if seq-c.pos.Seq > int64(len(tail)) {
		if err := c.catchUp(ctx); err != nil || c.done {
			return false, err
		}
	}
	unseen := progress[max(0, len(progress)-(reports-c.reports)):]
	flush := func() {
		for ; len(unseen) > 0 && unseen[0].Seq <= c.pos.Seq; unseen = unseen[1:] {
			if p := unseen[0]; p.Seq == c.pos.Seq && (p.Seq > c.from.Seq || reports-len(unseen) >= c.joined) {
				c.emit(p)
			}
		}
	}
	for _, ev := range tail[len(tail)-int(min(int64(len(tail)), max(0, seq-c.pos.Seq))):] {
		flush()
		if err := c.entry(ctx, ev); err != nil || c.done {
			return false, err
		}
	}
	flush()
	c.reports = reports
	if c.pos.Seq == seq {
		c.deltas(text, reasoning, time.Time{})
	}
	return last, c.drainChildren(ctx, "")
}

func (c *cursor) catchUp(ctx context.Context) error {
	if c.stored.Store == nil {
		return nil
	}
	return c.replay(ctx, c.stored.Store.Read(ctx, c.stored.ID, c.pos.Seq))
}

func (c *cursor) replay(ctx context.Context, entries iter.Seq2[journal.Entry, error]) error {
	for ev, err := range c.stored.decode(ctx, entries) {
		if err == nil {
			err = c.entry(ctx, ev)
		}
		if err != nil || c.done {
			return err
		}
	}
	return nil
}

func (c *cursor) emit(ev Event) { c.done = c.done || !c.see(ev) }

func (c *cursor) meta(kind string, t time.Time) Meta {
	if t.IsZero() {
		t = time.Now().UTC()
	}
	return Meta{c.pos.Seq, kind, c.pos.TextAt, c.pos.ReasoningAt, c.stored.ID, c.run, t}
}

// deltas passes on what the reader has not seen of a reply's text and reasoning.
func (c *cursor) deltas(text, reasoning string, t time.Time) {
	if at := c.pos.ReasoningAt; at < len(reasoning) {
		c.pos.ReasoningAt = len(reasoning)
		c.emit(&Reasoning{c.meta("reasoning", t), reasoning[at:]})
	}
	if at := c.pos.TextAt; at < len(text) {
		c.pos.TextAt = len(text)
		c.emit(&Text{c.meta("text", t), text[at:]})
	}
}

// entry passes on a journal entry, after whatever must come before it.
func (c *cursor) entry(ctx context.Context, ev Event) (err error) {
	switch ev.(type) {
	case *Reply:
		c.blind = false
	case *Asked, *ToolEnd:
		if c.blind {
			if err := c.lookBack(ctx, 4); err != nil {
				return err
			}
		}
		c.blind = false
	}
	c.run = ev.Head().Run
	midReply := c.pos.TextAt > 0 || c.pos.ReasoningAt > 0
	switch ev := ev.(type) {
	case *Reply:
		c.deltas(ev.Message.Text(), ev.Message.Reasoning(), ev.Time)
	case *Start, *TurnStart:
		if midReply { // a crash took the rest of what the reader saw
			c.pos.TextAt, c.pos.ReasoningAt = 0, 0
			c.emit(&Retry{Meta: c.meta("retry", ev.Head().Time), Reason: "the session was restarted"})
		}
	case *Delegated:
		c.adopt(ev)
	case *Asked:
		err = c.drainChildren(ctx, ev.Question.Call)
	case *ToolEnd:
		err = c.drainChildren(ctx, ev.Call)
		c.children = slices.DeleteFunc(c.children, func(child *childCursor) bool { return child.link.Call == ev.Call })
	}
	if c.pos.Seq = ev.Head().Seq; voidsDraft(ev) {
		c.pos.TextAt, c.pos.ReasoningAt = 0, 0
	} else if midReply {
		ev = clone(ev)
		ev.Head().TextAt, ev.Head().ReasoningAt = c.pos.TextAt, c.pos.ReasoningAt
	}
	c.emit(ev)
	return err
}

func (c *cursor) adopt(link *Delegated) {
	child := &childCursor{cursor{stored: Stored{c.stored.Store, link.Child}}, link}
	child.see = func(ev Event) bool {
		c.emit(&Child{c.meta("child", ev.Head().Time), link.Call, link.Agent, ev})
		return !c.done
	}
	c.children = append(c.children, child)
}

// drainChildren passes on the events of one call's sub-agent, or of all that are in memory.
func (c *cursor) drainChildren(ctx context.Context, call string) error {
	for _, child := range c.children {
		if call != "" && child.link.Call != call {
			continue
		}
		if c.s != nil {
			c.s.mu.Lock()
			child.s = c.s.children[child.link.Child]
			c.s.mu.Unlock()
		}
		if call == "" && child.s == nil {
			continue
		}
		if _, err := child.drain(ctx, untilClosed); err != nil && !isMissing(err) {
			return err
		}
	}
	return nil
}
