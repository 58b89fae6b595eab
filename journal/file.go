package journal

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
)

// headerLine is the first line of a journal file.
type headerLine struct {
	Type string `json:"type"`
	Header
}

// A file is an open journal.jsonl.
type file struct {
	*os.File
	header Header
	start  int64 // where the entries begin
}

// A position lies just after the line of entry seq.
type position struct{ offset, seq int64 }

// errOtherCase is how a file system that ignores case shows itself.
var errOtherCase = fmt.Errorf("%w (one exists whose id differs only in case)", ErrNotFound)

func (f *file) damaged(line any, cause error) error {
	return fmt.Errorf("%w: %s, line %v: %w; mend the line, or restore the file from a copy", ErrDamaged, f.Name(), line, cause)
}

func (f *file) lines(from, to int64, buffer int64) *bufio.Scanner {
	lines := bufio.NewScanner(io.NewSectionReader(f, from, to-from))
	lines.Buffer(make([]byte, min(buffer, to-from+1)), math.MaxInt)
	return lines
}

// readHeader checks that the file is the journal of id. With [ErrVersion] it
// keeps what it understood of the header.
func (f *file) readHeader(id string) error {
	line, err := bufio.NewReaderSize(io.NewSectionReader(f, 0, math.MaxInt64), 512).ReadBytes('\n')
	if errors.Is(err, io.EOF) {
		return f.damaged(1, errors.New("the header is incomplete"))
	} else if err != nil {
		return err
	}
	f.start = int64(len(line))
	line = bytes.TrimPrefix(line, []byte("\uFEFF"))
	var h headerLine
	if err = json.Unmarshal(line, &h); err != nil {
		// A newer header may have another shape, so ask for its version alone.
		var v struct {
			Version int `json:"version"`
		}
		_ = json.Unmarshal(line, &v)
		h = headerLine{Header: Header{Version: v.Version}}
	}
	switch {
	case h.ID != id && strings.EqualFold(h.ID, id):
		return sessionError(id, errOtherCase)
	case h.Version > Version:
		f.header = h.Header
		return fmt.Errorf("%s: %w (format %d, and this one reads up to %d): upgrade Rein", f.Name(), ErrVersion, h.Version, Version)
	case err != nil:
		return f.damaged(1, err)
	case h.Type != "session" || h.Version < 1:
		return f.damaged(1, errors.New("it is not a session header"))
	case h.ID != id:
		return f.damaged(1, fmt.Errorf("it is the header of session %q", h.ID))
	}
	f.header = h.Header
	return nil
}

// lineStart returns the offset just after the last newline before end.
func (f *file) lineStart(end int64) (int64, error) {
	buf := make([]byte, 1<<10)
	for end > f.start {
		from := max(f.start, end-int64(len(buf)))
		n, err := f.ReadAt(buf[:end-from], from)
		if err != nil && !errors.Is(err, io.EOF) { // a torn line may be cut off meanwhile
			return 0, err
		}
		if i := bytes.LastIndexByte(buf[:n], '\n'); i >= 0 {
			return from + int64(i) + 1, nil
		}
		if end = from; len(buf) < 64<<10 {
			buf = make([]byte, 4*len(buf))
		}
	}
	return f.start, nil
}

// end returns where the whole lines end. The bytes before it never change, so a
// reader that stays there is safe from a repair by another process.
func (f *file) end() (int64, fs.FileInfo, error) {
	stat, err := f.Stat()
	if err != nil {
		return 0, nil, err
	}
	end, err := f.lineStart(stat.Size())
	return end, stat, err
}

// scan checks and yields the whole lines after at, and moves at along.
func (f *file) scan(ctx context.Context, at *position, yield func(Entry) error) error {
	at.offset = max(at.offset, f.start)
	end, _, err := f.end()
	if err != nil || end == at.offset {
		return err
	}
	if end < at.offset {
		return f.damaged(at.seq+1, errors.New("the file was cut short while it was read"))
	}
	lines := f.lines(at.offset, end, 64<<10)
	for lines.Scan() && lines.Err() == nil {
		if err := ctx.Err(); err != nil {
			return err
		}
		at.seq++
		if err := checkLine(lines.Bytes(), at.seq); err != nil {
			return f.damaged(at.seq+1, err)
		}
		if err := yield(Entry{at.seq, lines.Bytes()}); err != nil {
			return err
		}
	}
	at.offset = end
	return lines.Err()
}

// info reads nothing but the last line.
func (f *file) info() (Info, error) {
	info := Info{Header: f.header, Updated: f.header.Created}
	end, stat, err := f.end()
	if err != nil {
		return info, err
	}
	if info.Held, err = held(f.File); err != nil || end == f.start {
		return info, err
	}
	if stat.ModTime().After(info.Updated) { // file times come from a coarser clock
		info.Updated = stat.ModTime().UTC()
	}
	start, err := f.lineStart(end - 1)
	if err != nil {
		return info, err
	}
	lines := f.lines(start, end, math.MaxInt64)
	if !lines.Scan() || lines.Err() != nil {
		return info, errors.Join(io.ErrUnexpectedEOF, lines.Err())
	}
	seq, err := lineSeq(lines.Bytes())
	if err != nil {
		return info, f.damaged("at the end", err)
	}
	info.Last = Entry{seq, lines.Bytes()}
	return info, nil
}

// held looks for a holder by taking a shared lock for an instant.
func held(f *os.File) (bool, error) {
	free, err := tryLock(f, false)
	if free {
		err = unlock(f)
	}
	return !free, err
}

// lock takes the holder's lock. A shared lock in its way is only someone
// looking, so that is waited out. Another holder's is given a moment, because a
// killed one's lock lives on in a child that is between fork and exec.
func (f *file) lock(ctx context.Context) error {
	for began := time.Now(); time.Since(began) < 10*time.Second; time.Sleep(100 * time.Microsecond) {
		if ok, err := tryLock(f.File, true); ok || err != nil {
			return err
		}
		busy, err := held(f.File)
		if err = errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		if busy && time.Since(began) > 200*time.Millisecond {
			break
		} else if busy {
			time.Sleep(5 * time.Millisecond)
		}
	}
	return ErrBusy
}

// release unlocks before it closes, because a child between fork and exec
// shares the descriptor and would keep the lock alive.
func (f *file) release() error { return errors.Join(unlock(f.File), f.Close()) }

// linked reports whether the file is still the one at its path.
func (f *file) linked() bool {
	open, err := f.Stat()
	named, err2 := os.Stat(f.Name())
	return err == nil && err2 == nil && os.SameFile(open, named)
}
