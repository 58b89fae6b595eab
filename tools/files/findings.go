package files

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// findings keeps, of all that a walk finds in any order, the page that comes first by path.
type findings struct {
	size int // of the page

	mu    sync.Mutex
	items []finding
	bytes int
	count int
	limit atomic.Pointer[string] // the first path that is known not to fit
}

type finding struct{ name, text string }

// past reports whether a path is too late in the order to be shown.
func (f *findings) past(name string) bool {
	limit := f.limit.Load()
	return limit != nil && name >= *limit
}

func (f *findings) add(name, text string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.count++; !f.past(name) {
		f.items = append(f.items, finding{name, text})
		if f.bytes += len(text) + 1; f.bytes > 2*f.size {
			f.trim()
		}
	}
}

// trim drops the items after the one that fills the page.
func (f *findings) trim() {
	slices.SortFunc(f.items, func(a, b finding) int { return strings.Compare(a.name, b.name) })
	f.bytes = 0
	for i, item := range f.items {
		if f.bytes > f.size {
			f.items = f.items[:i]
			f.limit.Store(&item.name)
			return
		}
		f.bytes += len(item.text) + 1
	}
}

// page returns whole lines, and whether others were left out.
func (f *findings) page() (text string, more bool) {
	f.trim()
	lines := make([]string, len(f.items))
	for i, item := range f.items {
		lines[i] = item.text
	}
	text = strings.Join(lines, "\n")
	if len(text) > f.size {
		if cut := strings.LastIndexByte(text[:f.size+1], '\n'); cut > 0 {
			return text[:cut], true
		}
	}
	return text, f.limit.Load() != nil
}
