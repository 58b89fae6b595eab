// Package journaltest is the suite that every [journal.Store] passes.
package journaltest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rein/rein/journal"
)

// Run tests a store. It calls open for an empty store in each subtest.
func Run(t *testing.T, open func(t *testing.T) journal.Store) {
	for _, test := range []struct {
		name string
		run  func(suite)
	}{
		{"HeaderIsFixedAtCreation", suite.header},
		{"MissingSessionsAndBadIDsAreErrors", suite.missing},
		{"IDsThatDifferInCaseAreNotConfused", suite.letterCase},
		{"OneHolderAtATime", suite.oneHolder},
		{"LookingNeverMakesASessionBusy", suite.looking},
		{"EntriesComeBackByteForByte", suite.roundTrip},
		{"ABadEntryEndsTheLease", suite.badEntries},
		{"WatchFollowsAcrossHolders", suite.watch},
		{"BlobsAreKept", suite.blobs},
		{"LettersAreTakenOnceInOrder", suite.letters},
		{"WaitWakesForEveryLetter", suite.wait},
		{"ListFiltersAndPages", suite.list},
		{"DeleteTakesTheFamilyOrNothing", suite.delete},
	} {
		t.Run(test.name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			test.run(suite{t, ctx, open(t)})
		})
	}
}

type suite struct {
	*testing.T
	ctx   context.Context
	store journal.Store
}

func (s suite) is(err, want error) {
	s.Helper()
	if !errors.Is(err, want) {
		s.Fatalf("got error %v, want %v", err, want)
	}
}

func (s suite) ok(err error) { s.Helper(); s.is(err, nil) }

func (s suite) equal(got, want any) {
	s.Helper()
	if g, w := fmt.Sprint(got), fmt.Sprint(want); g != w {
		s.Fatalf("got %.300s, want %.300s", g, w)
	}
}

func (s suite) holdWith(h journal.Header) journal.Lease {
	s.Helper()
	lease, err := s.store.Hold(s.ctx, h, journal.OpenOrCreate)
	s.ok(err)
	s.Cleanup(func() { _ = lease.Close() })
	return lease
}

func (s suite) hold(id string) journal.Lease { s.Helper(); return s.holdWith(journal.Header{ID: id}) }

func (s suite) tryHold(id string, mode journal.Mode) error {
	lease, err := s.store.Hold(s.ctx, journal.Header{ID: id}, mode)
	if err != nil {
		return err
	}
	return lease.Close()
}

func (s suite) stat(id string) journal.Info {
	s.Helper()
	info, err := s.store.Stat(s.ctx, id)
	s.ok(err)
	return info
}

func (s suite) read(id string, after int64) (lines []string) {
	s.Helper()
	for e, err := range s.store.Read(s.ctx, id, after) {
		s.ok(err)
		s.equal(e.Seq, after+int64(len(lines))+1)
		lines = append(lines, string(e.Data))
	}
	return lines
}

func (s suite) ids(f journal.Filter) (ids []string) {
	s.Helper()
	list, err := s.store.List(s.ctx, f)
	s.ok(err)
	for _, info := range list {
		s.ok(info.Err)
		ids = append(ids, info.ID)
	}
	return ids
}

func entry(seq int64, text string) journal.Entry {
	return journal.Entry{Seq: seq, Data: fmt.Appendf(nil, `{"seq":%d,"text":"%s"}`, seq, text)}
}

func failure[T any](_ T, err error) error { return err }

func firstError(entries iter.Seq2[journal.Entry, error]) error {
	for _, err := range entries {
		if err != nil {
			return err
		}
	}
	return nil
}

func (s suite) header() {
	labels := map[string]string{"task": "two\nlines, \"é\" " + strings.Repeat("x", 10_000)}
	want := maps.Clone(labels)
	lease := s.holdWith(journal.Header{ID: "a", Owner: "ann", Parent: "p", Labels: labels, Version: 99})
	labels["task"], lease.Header().Labels["task"] = "changed", "changed"
	created := lease.Header().Created
	s.equal(time.Since(created).Abs() < time.Minute, true)
	s.ok(lease.Close())
	for _, h := range []journal.Header{s.holdWith(journal.Header{ID: "a", Owner: "bob"}).Header(), s.stat("a").Header} {
		s.equal([]any{h.ID, h.Owner, h.Parent, h.Labels, h.Version, h.Created.Equal(created)}, []any{"a", "ann", "p", want, journal.Version, true})
	}
	s.equal(s.stat("a").Last, journal.Entry{})
	s.equal(len(s.read("a", 0)), 0)
}

func (s suite) missing() {
	s.equal(len(s.ids(journal.Filter{})), 0)
	for id, want := range map[string]error{
		"absent": journal.ErrNotFound, "": journal.ErrBadID, "..": journal.ErrBadID, "a/b": journal.ErrBadID,
		"a\n": journal.ErrBadID, "é": journal.ErrBadID, strings.Repeat("a", 65): journal.ErrBadID,
	} {
		s.is(s.tryHold(id, journal.MustExist), want)
		s.is(failure(s.store.Stat(s.ctx, id)), want)
		s.is(firstError(s.store.Read(s.ctx, id, 0)), want)
		s.is(firstError(s.store.Watch(s.ctx, id, 0)), want)
		s.is(failure(s.store.Blob(s.ctx, id, "b")), want)
		s.is(s.store.Post(s.ctx, id, []byte("x")), want)
		s.is(s.store.Delete(s.ctx, id), want)
	}
	s.is(s.tryHold("a/b", journal.OpenOrCreate), journal.ErrBadID)
	s.ok(s.tryHold(strings.Repeat("a", 64), journal.CreateOnly))
}

func (s suite) letterCase() {
	s.ok(s.hold("abc").Append(s.ctx, false, entry(1, "lower")))
	s.is(failure(s.store.Stat(s.ctx, "ABC")), journal.ErrNotFound)
	// A store may refuse the second id, but must not open the first in its place.
	if err := s.tryHold("ABC", journal.OpenOrCreate); !errors.Is(err, journal.ErrExists) {
		s.ok(err)
		s.equal(len(s.read("ABC", 0)), 0)
	}
}

func (s suite) oneHolder() {
	var group sync.WaitGroup
	won := make(chan journal.Lease, 8)
	for range cap(won) {
		group.Go(func() {
			if lease, err := s.store.Hold(s.ctx, journal.Header{ID: "a"}, journal.OpenOrCreate); err == nil {
				won <- lease
			} else if !errors.Is(err, journal.ErrBusy) {
				s.Errorf("a loser got %v, want ErrBusy", err)
			}
		})
	}
	group.Wait()
	s.equal(len(won), 1)
	first := <-won
	s.equal(s.stat("a").Held, true)
	s.is(s.tryHold("a", journal.MustExist), journal.ErrBusy)
	s.is(s.tryHold("a", journal.CreateOnly), journal.ErrExists)
	s.ok(first.Close())
	s.equal(s.stat("a").Held, false)
	s.is(s.tryHold("a", journal.CreateOnly), journal.ErrExists)

	second := s.hold("a")
	s.ok(first.Close())
	s.is(s.tryHold("a", journal.MustExist), journal.ErrBusy)
	s.is(first.Append(s.ctx, false, entry(1, "stale")), journal.ErrLost)
	s.is(first.PutBlob(s.ctx, "b", nil), journal.ErrLost)
	s.ok(second.Append(s.ctx, false, entry(1, "fresh")))
}

func (s suite) looking() {
	s.ok(s.tryHold("a", journal.CreateOnly))
	var done atomic.Bool
	var group sync.WaitGroup
	defer group.Wait()
	defer done.Store(true)
	for range 2 {
		group.Go(func() {
			for !done.Load() {
				if err := errors.Join(failure(s.store.Stat(s.ctx, "a")), failure(s.store.List(s.ctx, journal.Filter{}))); err != nil {
					s.Error(err)
					return
				}
			}
		})
	}
	for range 300 {
		s.ok(s.tryHold("a", journal.MustExist))
	}
}

func (s suite) roundTrip() {
	entries := []journal.Entry{
		{Seq: 1, Data: []byte(`{"seq":1, "z":1.0,  "a":"\u0000\ud800 é <&>","a":2 }`)},
		entry(2, strings.Repeat("long ", 1<<20)), entry(3, ""), entry(4, strings.Repeat("x", 70_000)),
	}
	var want []string
	for _, e := range entries {
		want = append(want, string(e.Data))
	}
	lease := s.hold("a")
	s.ok(lease.Append(s.ctx, false, entries[:3]...))
	s.ok(lease.Append(s.ctx, true))
	s.ok(lease.Close())
	s.ok(s.hold("a").Append(s.ctx, true, entries[3]))
	for _, e := range entries {
		clear(e.Data)
	}
	for after := range 6 {
		s.equal(s.read("a", int64(after)), want[min(after, 4):])
	}
	info := s.stat("a")
	s.equal([]any{info.Last.Seq, string(info.Last.Data), info.Updated.Before(info.Created)}, []any{4, want[3], false})
	for range s.store.Read(s.ctx, "a", 0) {
		break // a yield after this would panic
	}
}

func (s suite) badEntries() {
	for i, bad := range []journal.Entry{
		entry(1, "again"), entry(4, "gap"), entry(3, "two\nlines"), entry(3, "\x00"),
		{Seq: 3}, {Seq: 3, Data: entry(33, "").Data}, {Seq: 3, Data: []byte(`{"seq":3,"cut`)},
	} {
		id := fmt.Sprint("s", i)
		lease := s.hold(id)
		s.ok(lease.Append(s.ctx, false, entry(1, "good")))
		if lease.Append(s.ctx, false, entry(2, "good"), bad) == nil || lease.Append(s.ctx, false, entry(2, "good")) == nil {
			s.Fatalf("appending went on at or after entry %d, %q", bad.Seq, bad.Data)
		}
		s.equal(len(s.read(id, 0)), 1)
	}
}

func (s suite) watch() {
	lease := s.hold("a")
	s.ok(lease.Append(s.ctx, false, entry(1, ""), entry(2, "")))
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	seen := make(chan string, 100)
	go func() {
		defer close(seen)
		for e, err := range s.store.Watch(ctx, "a", 1) {
			seen <- fmt.Sprint(string(e.Data), errors.Is(err, context.Canceled))
		}
	}()
	for seq := int64(2); seq < 8; seq++ {
		s.equal(<-seen, fmt.Sprint(string(entry(seq, "").Data), false))
		if seq == 4 {
			s.ok(lease.Close())
			lease = s.hold("a")
		}
		s.ok(lease.Append(s.ctx, false, entry(seq+1, "")))
	}
	<-seen
	cancel()
	s.equal(<-seen, true) // the watch ends with its context's error
	s.equal(<-seen, "")

	s.ok(lease.Close())
	var last error
	for e, err := range s.store.Watch(s.ctx, "a", 7) {
		if last = err; e.Seq == 8 {
			s.ok(s.store.Delete(s.ctx, "a"))
		}
	}
	s.is(last, journal.ErrNotFound)
}

func (s suite) blobs() {
	lease := s.hold("a")
	blobs := map[string][]byte{"img": bytes.Repeat([]byte{0, 255, '\n'}, 1<<19), "IMG": []byte("other"), "empty": nil}
	for name, data := range blobs {
		s.ok(lease.PutBlob(s.ctx, name, []byte("replaced")))
		s.ok(lease.PutBlob(s.ctx, name, data))
	}
	s.is(lease.PutBlob(s.ctx, "../x", nil), journal.ErrBadID)
	s.ok(lease.Close())
	for name, want := range blobs {
		got, err := s.store.Blob(s.ctx, "a", name)
		s.ok(err)
		s.equal(bytes.Equal(got, want), true)
	}
	s.is(failure(s.store.Blob(s.ctx, "a", "absent")), journal.ErrNotFound)
	s.is(failure(s.store.Blob(s.ctx, "a", "../journal.jsonl")), journal.ErrBadID)
}

func (s suite) take(lease journal.Lease) (letters []string) {
	s.Helper()
	s.ok(lease.Letters(s.ctx, func(letter []byte) error { letters = append(letters, string(letter)); return nil }))
	return letters
}

func (s suite) letters() {
	s.ok(s.tryHold("a", journal.CreateOnly))
	var want []string
	for i := range 12 {
		want = append(want, fmt.Sprint("letter\x00\n", i))
		s.ok(s.store.Post(s.ctx, "a", []byte(want[i])))
	}
	lease, refusal := s.hold("a"), errors.New("not now")
	s.ok(lease.Wait(s.ctx))
	s.is(lease.Letters(s.ctx, func(letter []byte) error {
		if string(letter) == want[1] {
			return refusal
		}
		return lease.Append(s.ctx, true, entry(1, "taken")) // the lease is usable meanwhile
	}), refusal)
	s.ok(lease.Close())
	s.is(lease.Letters(s.ctx, func([]byte) error { return nil }), journal.ErrLost)
	lease = s.hold("a")
	s.equal(s.take(lease), want[1:])
	s.equal(len(s.take(lease)), 0)
}

func (s suite) wait() {
	lease := s.hold("a")
	var group sync.WaitGroup
	defer group.Wait()
	for sender := range 4 {
		group.Go(func() {
			for i := range 10 {
				if err := s.store.Post(s.ctx, "a", fmt.Appendf(nil, "%d%d", sender, i)); err != nil {
					s.Error(err)
				}
			}
		})
	}
	var got []string
	for len(got) < 40 {
		s.ok(lease.Wait(s.ctx))
		got = append(got, s.take(lease)...)
	}
	slices.SortStableFunc(got, func(a, b string) int { return int(a[0]) - int(b[0]) })
	for i, letter := range got {
		s.equal(letter, fmt.Sprintf("%02d", i))
	}

	// Wait may wake for nothing, but not for ever.
	idle := func(ctx context.Context) (err error) {
		for i := 0; i < 100 && err == nil; i++ {
			err = lease.Wait(ctx)
		}
		return err
	}
	short, cancel := context.WithTimeout(s.ctx, 20*time.Millisecond)
	defer cancel()
	s.is(idle(short), context.DeadlineExceeded)
	time.AfterFunc(20*time.Millisecond, func() { _ = lease.Close() })
	s.is(idle(s.ctx), journal.ErrLost)
}

func (s suite) list() {
	for _, h := range []journal.Header{
		{ID: "b", Owner: "ann", Labels: map[string]string{"k": "1", "j": ""}},
		{ID: "d", Owner: "bob", Labels: map[string]string{"k": "1"}},
		{ID: "child", Owner: "ann", Parent: "b"}, {ID: "a", Owner: "ann"}, {ID: "c"},
	} {
		s.ok(s.holdWith(h).Close())
		time.Sleep(2 * time.Millisecond)
	}
	s.ok(s.hold("b").Append(s.ctx, false, entry(1, "order is by creation")))
	for want, f := range map[string]journal.Filter{
		"[c a d b]": {}, "[a b]": {Owner: "ann"}, "[child]": {Parent: "b"}, "[]": {After: "b"},
		"[d b]": {Labels: map[string]string{"k": "1"}}, "[b]": {Labels: map[string]string{"k": "1", "j": ""}},
		"[c a]": {Limit: 2}, "[a d]": {After: "c", Limit: 2}, "[a]": {Owner: "ann", Limit: 1},
	} {
		s.equal(s.ids(f), want)
	}
	list, err := s.store.List(s.ctx, journal.Filter{After: "a"})
	s.ok(err)
	s.equal([]any{list[0].Held, list[0].Owner, list[1].Held, list[1].Last}, []any{false, "bob", true, entry(1, "order is by creation")})
	s.is(failure(s.store.List(s.ctx, journal.Filter{After: "absent"})), journal.ErrNotFound)

	// Between two pages, sessions may go, and come back as new ones.
	s.ok(s.store.Delete(s.ctx, "d"))
	s.equal(s.ids(journal.Filter{After: "c", Limit: 2}), "[a b]")
	s.ok(s.store.Delete(s.ctx, "a"))
	s.is(failure(s.store.List(s.ctx, journal.Filter{After: "a", Limit: 2})), journal.ErrNotFound)
	s.equal(s.ids(journal.Filter{Limit: 1}), "[c]")
	s.ok(errors.Join(s.store.Delete(s.ctx, "c"), s.holdWith(journal.Header{ID: "d"}).Close()))
	time.Sleep(2 * time.Millisecond)
	s.ok(s.holdWith(journal.Header{ID: "c"}).Close())
	s.equal(s.ids(journal.Filter{After: "c", Limit: 2}), "[d b]")
	s.ok(errors.Join(s.store.Delete(s.ctx, "d"), s.holdWith(journal.Header{ID: "d"}).Close()))
	s.equal(s.ids(journal.Filter{After: "c", Limit: 2}), "[b]")
}

func (s suite) delete() {
	top := s.hold("top")
	s.ok(errors.Join(top.Append(s.ctx, false, entry(1, "")), top.PutBlob(s.ctx, "b", nil), s.store.Post(s.ctx, "top", nil), top.Close()))
	s.ok(s.holdWith(journal.Header{ID: "child", Parent: "top"}).Close())
	grandchild := s.holdWith(journal.Header{ID: "grandchild", Parent: "child"})
	s.hold("other")

	s.is(s.store.Delete(s.ctx, "top"), journal.ErrBusy)
	s.ok(errors.Join(s.tryHold("top", journal.MustExist), s.tryHold("child", journal.MustExist), grandchild.Close()))
	s.ok(s.store.Delete(s.ctx, "top"))
	for _, id := range []string{"top", "child", "grandchild"} {
		s.is(failure(s.store.Stat(s.ctx, id)), journal.ErrNotFound)
	}
	s.equal(s.ids(journal.Filter{}), "[other]")
	s.equal(len(s.take(s.hold("top")))+len(s.read("top", 0)), 0)
	s.is(failure(s.store.Blob(s.ctx, "top", "b")), journal.ErrNotFound)

	s.ok(s.holdWith(journal.Header{ID: "loop", Parent: "loop"}).Close())
	s.ok(s.store.Delete(s.ctx, "loop"))
}
