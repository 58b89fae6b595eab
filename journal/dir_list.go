package journal

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rein/rein/internal/durable"
)

// A listing is the order in which the sessions were last found. One made since is
// newer than them all, so it belongs on no later page.
type listing struct {
	made time.Time
	ids  []string
	at   []time.Time // when each was created, since an id can be used again
}

// next returns a page that follows a session of a recent listing, so that paging does not read every header each time.
func (d *dir) next(ctx context.Context, filter Filter) (page []Info, ok bool) {
	l := d.listed.Load()
	if l == nil || filter.After == "" || filter.Limit <= 0 || time.Since(l.made) > time.Minute {
		return nil, false
	}
	first := slices.Index(l.ids, filter.After)
	for i := first; i >= 0 && i < len(l.ids) && len(page) < filter.Limit && ctx.Err() == nil; i++ {
		info := d.describe(l.ids[i], filter.selects)
		if same := !absent(info) && info.Created.Equal(l.at[i]); i == first && !same {
			return nil, false
		} else if i > first && same && filter.selects(info.Header) {
			page = append(page, info)
		}
	}
	return page, first >= 0 && ctx.Err() == nil
}

// List reads every header, on all cores, and the last line of each session that it returns.
func (d *dir) List(ctx context.Context, filter Filter) ([]Info, error) {
	if page, ok := d.next(ctx, filter); ok {
		return page, nil
	}
	found := &listing{made: time.Now()}
	names, err := os.ReadDir(d.path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	all := make([]Info, len(names))
	var readers sync.WaitGroup
	var taken atomic.Int64
	for range min(runtime.GOMAXPROCS(0), 1+len(names)/256) {
		readers.Go(func() {
			for i := taken.Add(1) - 1; i < int64(len(names)) && ctx.Err() == nil; i = taken.Add(1) - 1 {
				all[i] = d.describe(names[i].Name(), func(h Header) bool { return filter.Limit == 0 && filter.selects(h) })
			}
		})
	}
	readers.Wait()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	all = slices.DeleteFunc(all, absent)
	slices.SortFunc(all, newestFirst)
	for _, info := range all {
		found.ids, found.at = append(found.ids, info.ID), append(found.at, info.Created)
	}
	d.listed.Store(found)
	page, err := filter.page(all)
	if filter.Limit != 0 { // only now is it known which are on the page
		for i := range page {
			header := page[i].Header
			page[i] = d.describe(header.ID, func(Header) bool { return true })
			page[i].Header = header
		}
	}
	return page, err
}

// describe reads a session's header, and the rest of its Info if that is wanted.
func (d *dir) describe(id string, wanted func(Header) bool) (info Info) {
	f, err := d.open(id, os.O_RDONLY)
	if f != nil {
		defer f.Close()
		if info.Header = f.header; err == nil && wanted(f.header) {
			info, err = f.info()
		}
	}
	info.ID, info.Err = id, err
	return info
}

func absent(info Info) bool { return errors.Is(info.Err, ErrNotFound) || errors.Is(info.Err, ErrBadID) }

// descendants appends the sessions below id. A marker may have outlived its session, so the header decides.
func (d *dir) descendants(id string, found []Info) []Info {
	marked, _ := os.ReadDir(filepath.Join(d.path, id, "children")) // most sessions have none
	for _, marker := range marked {
		child := Info{Header: Header{ID: marker.Name(), Parent: id}}
		err := d.view(child.ID, func(f *file) error { child.Parent = f.header.Parent; return nil })
		if !errors.Is(err, ErrNotFound) && !errors.Is(err, ErrBadID) && child.Parent == id && !slices.ContainsFunc(found, func(i Info) bool { return i.ID == child.ID }) {
			found = d.descendants(child.ID, append(found, child))
		}
	}
	return found
}

func (d *dir) Delete(ctx context.Context, id string) error {
	if err := CheckID(id); err != nil {
		return err
	}
	var files []*file
	release := sync.OnceFunc(func() {
		for _, f := range files {
			_ = f.release()
		}
	})
	defer release()
	for _, member := range family(id, d.descendants(id, nil)) {
		f, err := d.open(member, os.O_RDWR) // a damaged session can be deleted too
		if f == nil && member != id && errors.Is(err, ErrNotFound) {
			continue
		} else if f == nil {
			return err
		}
		files = append(files, f)
		if err := f.lock(ctx); err != nil {
			return sessionError(member, err)
		}
		if !f.linked() {
			return sessionError(member, ErrNotFound)
		}
	}
	if runtime.GOOS == "windows" { // there an open file stops the rename, which keeps new holders safe
		release()
	}
	// Children go first, and each in one step, so that a crash leaves no orphan and no half.
	for _, f := range files {
		trash := filepath.Join(d.path, ".deleted-"+rand.Text())
		if err := os.Rename(filepath.Dir(f.Name()), trash); err != nil {
			return err
		}
		if err := os.RemoveAll(trash); err != nil {
			return err
		}
	}
	return durable.SyncDir(d.path)
}
