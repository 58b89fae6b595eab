package journal

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

// CheckID gives [ErrBadID] unless id can name a session or a blob.
func CheckID(id string) error {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
	if id == "" || len(id) > 64 || strings.TrimLeft(id, allowed) != "" {
		return fmt.Errorf("%.80q: %w", id, ErrBadID)
	}
	return nil
}

// CheckEntries says why a store must refuse to add entries after number last,
// or returns nil. It looks at each entry's frame and does not parse the JSON.
func CheckEntries(last int64, entries []Entry) error {
	for i, e := range entries {
		want := last + int64(i) + 1
		if e.Seq != want {
			return fmt.Errorf("entry %d can't be added: the next number is %d", e.Seq, want)
		}
		if bytes.IndexByte(e.Data, '\n') >= 0 {
			return fmt.Errorf("entry %d can't be added: it is not on one line", e.Seq)
		}
		if err := checkLine(e.Data, want); err != nil {
			return fmt.Errorf("entry %d can't be added: %w", e.Seq, err)
		}
	}
	return nil
}

func checkLine(line []byte, want int64) error {
	seq, err := lineSeq(line)
	if err == nil && seq != want {
		return fmt.Errorf("it holds entry %d where entry %d belongs", seq, want)
	}
	return err
}

// lineSeq checks an entry's frame and returns its number.
func lineSeq(line []byte) (int64, error) {
	if bytes.IndexByte(line, 0) >= 0 {
		return 0, errors.New("it holds NUL bytes")
	}
	rest, ok := bytes.CutPrefix(line, []byte(`{"seq":`))
	digits := rest[:max(0, bytes.IndexAny(rest[:min(len(rest), 20)], ",}"))]
	seq, err := strconv.ParseInt(string(digits), 10, 64)
	if !ok || err != nil || digits[0] < '1' {
		return 0, errors.New(`it does not start with {"seq":N`)
	}
	if line[len(line)-1] != '}' {
		return 0, errors.New("it does not end with }")
	}
	return seq, nil
}

func sessionError(id string, err error) error {
	return fmt.Errorf("session %s: %w", id, err)
}

// stamped returns the header that a new session gets.
func (h Header) stamped() Header {
	h.Version, h.Created = Version, time.Now().UTC().Truncate(time.Microsecond)
	return h.clone()
}

func (h Header) clone() Header {
	h.Labels = maps.Clone(h.Labels)
	return h
}

func newestFirst(a, b Info) int {
	return cmp.Or(b.Created.Compare(a.Created), strings.Compare(b.ID, a.ID))
}

// page sorts all of a store's sessions and keeps those that f selects.
func (f Filter) page(all []Info) ([]Info, error) {
	slices.SortFunc(all, newestFirst)
	if f.After != "" {
		i := slices.IndexFunc(all, func(s Info) bool { return s.ID == f.After })
		if i < 0 {
			return nil, sessionError(f.After, ErrNotFound)
		}
		all = all[i+1:]
	}
	all = slices.DeleteFunc(all, func(s Info) bool { return !f.selects(s.Header) })
	if f.Limit > 0 && len(all) > f.Limit {
		all = slices.Clone(all[:f.Limit])
	}
	return all, nil
}

func (f Filter) selects(h Header) bool {
	for k, want := range f.Labels {
		if got, ok := h.Labels[k]; !ok || got != want {
			return false
		}
	}
	return h.Parent == f.Parent && (f.Owner == "" || h.Owner == f.Owner)
}

// family returns id and its descendants, each before its parent.
func family(id string, all []Info) []string {
	children := map[string][]string{}
	for _, s := range all {
		if s.ID != id { // a cycle of parents can only be entered through id
			children[s.Parent] = append(children[s.Parent], s.ID)
		}
	}
	ids := []string{id}
	for i := 0; i < len(ids); i++ {
		ids = append(ids, children[ids[i]]...)
	}
	slices.Reverse(ids)
	return ids
}
