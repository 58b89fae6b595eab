package journal_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/rein/rein/journal"
	"github.com/rein/rein/journal/journaltest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestMemory(t *testing.T) {
	journaltest.Run(t, func(*testing.T) journal.Store { return journal.NewMemory() })
}

func TestDir(t *testing.T) {
	journaltest.Run(t, func(t *testing.T) journal.Store { return journal.NewDir(filepath.Join(t.TempDir(), "new", "sessions")) })
}

const (
	head   = `{"type":"session","version":1,"created":"2026-01-02T03:04:05Z","id":"a"}` + "\n"
	one    = `{"seq":1,"n":"one"}` + "\n"
	two    = `{"seq":2,"n":"two"}` + "\n"
	three  = `{"seq":3,"n":"three"}` + "\n"
	sample = head + one + two + three
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// stored makes a store whose session id has this journal file.
func stored(t testing.TB, id, text string) (journal.Store, string) {
	root := t.TempDir()
	path := filepath.Join(root, id, "journal.jsonl")
	must(t, errors.Join(os.Mkdir(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)))
	return journal.NewDir(root), path
}

func hold(t testing.TB, store journal.Store, id string) journal.Lease {
	t.Helper()
	lease, err := store.Hold(t.Context(), journal.Header{ID: id}, journal.OpenOrCreate)
	must(t, err)
	t.Cleanup(func() { _ = lease.Close() })
	return lease
}

func entry(seq int64, size int) journal.Entry {
	return journal.Entry{Seq: seq, Data: fmt.Appendf(nil, `{"seq":%d,"n":"%s"}`, seq, strings.Repeat("x", size))}
}

func read(store journal.Store, id string) (text string, n int64, err error) {
	var all bytes.Buffer
	for e, err := range store.Read(context.Background(), id, 0) {
		if err != nil {
			return all.String(), n, err
		}
		fmt.Fprintf(&all, "%s\n", e.Data)
		n = e.Seq
	}
	return all.String(), n, nil
}

func content(t testing.TB, path string) string {
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

func TestAFileCutAnywhereKeepsItsWholeLines(t *testing.T) {
	for cut := len(head); cut <= len(sample); cut++ {
		torn := sample[:cut] + strings.Repeat("\x00", cut%2*5000) // a power cut can leave zeros
		whole := torn[:strings.LastIndex(torn, "\n")+1]
		store, path := stored(t, "a", torn)
		text, n, err := read(store, "a")
		info, err2 := store.Stat(t.Context(), "a")
		if err != nil || err2 != nil || head+text != whole || info.Last.Seq != n || content(t, path) != torn {
			t.Fatalf("cut at %d: read %q, %v; stat %v, %v", cut, text, err, info, err2)
		}
		must(t, hold(t, store, "a").Append(t.Context(), false, entry(n+1, 0)))
		if got, want := content(t, path), whole+string(entry(n+1, 0).Data)+"\n"; got != want {
			t.Fatalf("cut at %d: got %q, want %q", cut, got, want)
		}
	}
}

func TestDamageIsReportedAndLeftAlone(t *testing.T) {
	for name, c := range map[string]struct {
		text string
		line int
	}{
		"NUL line":      {head + one + "\x00\x00\x00\n" + two + "torn", 3},
		"NUL inside":    {head + "{\"seq\":1,\"n\":\"\x00\"}\n" + two, 2},
		"missing line":  {head + one + three, 3},
		"repeated line": {head + one + one + two, 3},
		"cut line":      {head + one + two + three[:9] + "\n", 4},
		"longer number": {head + `{"seq":10}` + "\n", 2},
		"no header":     {one + two, 1},
		"torn header":   {head[:20], 1},
		"empty":         {"", 1},
		"other session": {strings.Replace(sample, `"a"`, `"b"`, 1), 1},
	} {
		t.Run(name, func(t *testing.T) {
			store, path := stored(t, "a", c.text)
			_, _, readErr := read(store, "a")
			_, holdErr := store.Hold(t.Context(), journal.Header{ID: "a"}, journal.OpenOrCreate)
			for _, err := range []error{readErr, holdErr} {
				if !errors.Is(err, journal.ErrDamaged) || !strings.Contains(err.Error(), fmt.Sprintf("%s, line %d:", path, c.line)) {
					t.Errorf("got %v, want damage at line %d", err, c.line)
				}
			}
			if content(t, path) != c.text {
				t.Error("the file was changed")
			}
			list, err := store.List(t.Context(), journal.Filter{})
			if err != nil || len(list) != 1 || list[0].ID != "a" || c.line == 1 && list[0].Err == nil {
				t.Errorf("listed %v, %v", list, err)
			}
			must(t, store.Delete(t.Context(), "a"))
		})
	}
}

func TestANewerFormatIsRefused(t *testing.T) {
	for _, text := range []string{strings.Replace(sample, `"version":1`, `"version":2`, 1), `{"id":[1],"version":2}` + "\n"} {
		store, _ := stored(t, "a", text)
		if _, err := store.Hold(t.Context(), journal.Header{ID: "a"}, journal.OpenOrCreate); !errors.Is(err, journal.ErrVersion) {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

func TestAJournalSavedWithBOMAndCRLFReadsTheSame(t *testing.T) {
	store, _ := stored(t, "a", "\uFEFF"+strings.ReplaceAll(sample, "\n", "\r\n"))
	if text, _, err := read(store, "a"); err != nil || head+text != sample {
		t.Fatalf("got %q, %v", text, err)
	}
}

// Where case is ignored, opening A/journal.jsonl gives the file of session a.
func TestAnotherCaseOfAnIDDoesNotOpenItsSession(t *testing.T) {
	store, path := stored(t, "A", sample)
	_, _, readErr := read(store, "A")
	for _, err := range []error{readErr, store.Post(t.Context(), "A", nil), store.Delete(t.Context(), "A")} {
		if !errors.Is(err, journal.ErrNotFound) {
			t.Errorf("got %v", err)
		}
	}
	if _, err := store.Hold(t.Context(), journal.Header{ID: "A"}, journal.OpenOrCreate); !errors.Is(err, journal.ErrExists) || content(t, path) != sample {
		t.Errorf("got %v", err)
	}
}

func TestAnotherStoreOnTheFolderIsHeard(t *testing.T) {
	root := t.TempDir()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	lease, other := hold(t, journal.NewDir(root), "a"), journal.NewDir(root)
	// The second round starts with a full doorbell, which the sender empties.
	for _, bell := range []string{"", strings.Repeat("b\n", 1<<18)} {
		must(t, os.WriteFile(filepath.Join(root, ".doorbell"), []byte(bell), 0o600))
		posted := make(chan error)
		time.AfterFunc(20*time.Millisecond, func() { posted <- other.Post(ctx, "a", nil) })
		must(t, errors.Join(lease.Wait(ctx), <-posted, lease.Letters(ctx, func([]byte) error { return nil })))
	}
	must(t, lease.Append(ctx, false, entry(1, 0)))
	for e, err := range other.Watch(ctx, "a", 0) {
		if must(t, err); e.Seq == 2 {
			break
		}
		must(t, lease.Append(ctx, false, entry(2, 0)))
	}
}

func FuzzJournalFile(f *testing.F) {
	f.Add(sample)
	f.Add(head + one + `{"seq":2`)
	f.Add(head + "\n\r\n")
	store, path := stored(f, "a", "")
	f.Fuzz(func(t *testing.T, text string) {
		must(t, os.WriteFile(path, []byte(text), 0o600))
		_, n, readErr := read(store, "a")
		info, statErr := store.Stat(t.Context(), "a")
		lease, err := store.Hold(t.Context(), journal.Header{ID: "a"}, journal.MustExist)
		if (err == nil) != (readErr == nil) || err != nil && content(t, path) != text {
			t.Fatalf("read: %v; hold: %v", readErr, err)
		}
		if err == nil {
			must(t, errors.Join(statErr, lease.Append(t.Context(), false, entry(n+1, 0)), lease.Close()))
			if _, got, err := read(store, "a"); err != nil || got != n+1 || info.Last.Seq != n {
				t.Fatalf("%d entries, then %d, %v; stat saw %d", n, got, err, info.Last.Seq)
			}
		}
	})
}

func BenchmarkOpen(b *testing.B) {
	for _, n := range []int64{1000, 10_000, 100_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			store := journal.NewDir(b.TempDir())
			lease := hold(b, store, "a")
			for seq := range n {
				must(b, lease.Append(b.Context(), false, entry(seq+1, 500)))
			}
			must(b, lease.Close())
			for b.Loop() {
				must(b, hold(b, store, "a").Close())
				for _, err := range store.Read(b.Context(), "a", 0) {
					if err != nil {
						b.Fatal(err)
					}
				}
			}
		})
	}
}

func BenchmarkCreate(b *testing.B) {
	store := journal.NewDir(b.TempDir())
	for i := 0; b.Loop(); i++ {
		must(b, hold(b, store, fmt.Sprint(i)).Close())
	}
}

func BenchmarkList(b *testing.B) {
	for _, n := range []int{1000, 10_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			root := b.TempDir()
			for i := range n {
				dir, text := filepath.Join(root, fmt.Sprint(i)), strings.Replace(sample, `"a"`, fmt.Sprintf(`"%d"`, i), 1)
				must(b, errors.Join(os.Mkdir(dir, 0o700), os.WriteFile(filepath.Join(dir, "journal.jsonl"), []byte(text), 0o600)))
			}
			for b.Loop() {
				if list, err := journal.NewDir(root).List(b.Context(), journal.Filter{}); err != nil || len(list) != n {
					b.Fatal(len(list), err)
				}
			}
		})
	}
}
