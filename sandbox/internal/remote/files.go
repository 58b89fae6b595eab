package remote

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rein/rein/internal/shellword"
)

// resolver sets real to the path in p with every link followed, though its last
// parts need not exist. The dots keep a name's final newlines from being dropped.
// A command could swap a link afterwards, and reach only what it can anyway.
const resolver = `[ -d "$root" ] || exit %d
rest= hops=0
until [ -e "$p" ]; do
	if [ -L "$p" ]; then
		[ $((hops += 1)) -lt 40 ] || { echo too many links; exit 1; }
		to=$(readlink "$p"; echo .); to=${to%%?.}
		case $to in /*) p=$to;; *) p=${p%%/*}/$to;; esac
	else
		rest=/${p##*/}$rest; p=${p%%/*}; p=${p:-/}
	fi
done
real=$(readlink -f "$p"; echo .); real=${real%%?.}$rest
case $real/ in */../*) exit %[2]d;; "$root"/*) ;; *) exit %[2]d;; esac
`

func (b *Box) resolve(name string) string {
	return fmt.Sprintf("root=%s p=%s\n", shellword.Quote(b.Facts.Dir), shellword.Quote(path.Join(b.Facts.Dir, name))) + fmt.Sprintf(resolver, statusLost, statusOutside)
}

// named checks a name, and reports a failure under it.
func named(op, name string, use func() error) error {
	err := fs.ErrInvalid
	if fs.ValidPath(name) && !strings.Contains(name, "\x00") {
		err = use()
	}
	if err != nil {
		return &fs.PathError{Op: op, Path: name, Err: err}
	}
	return nil
}

// Files reads the workspace. Its files can seek and be read at an offset.
func (b *Box) Files(ctx context.Context) fs.FS { return files{ctx, b} }

type files struct {
	ctx context.Context
	box *Box
}

// ask runs a script on the file $real, which exists. Without follow it may be a link.
func (f files) ask(op, name string, follow bool, script string) (out []byte, err error) {
	err = named(op, name, func() error {
		find := f.box.resolve(name)
		if !follow && name != "." {
			find = f.box.resolve(path.Dir(name)) + "real=$real/" + shellword.Quote(path.Base(name)) + "\n"
		}
		out, err = f.box.query(f.ctx, fmt.Sprintf("%s[ -e \"$real\" ] || [ -L \"$real\" ] || exit %d\n%s", find, statusMissing, script))
		return err
	})
	return out, err
}

const (
	statFormat = `%f %s %Y %i`
	statScript = `stat -c '` + statFormat + ` ././' "$real" || exit 1` + "\n"
	// A name holds no slash, so one can end it.
	listScript = `cd "$real" || exit 1; find . -mindepth 1 -maxdepth 1 -exec stat -c '` + statFormat + ` %n/' {} + 2>/dev/null || [ -r . ]`

	blockBytes = 256 << 10
	maxBlocks  = 16
)

func readScript(block, blocks int64) string {
	return fmt.Sprintf(`[ -f "$real" ] || exit %d; dd if="$real" bs=%d skip=%d count=%d 2>/dev/null || { echo; head -c 1 "$real"; exit 1; }`, statusSpecial, blockBytes, block, blocks)
}

func (f files) stat(op, name string, follow bool) (fs.FileInfo, error) {
	out, err := f.ask(op, name, follow, statScript)
	if err != nil {
		return nil, err
	}
	i, _, err := cutInfo(out, name)
	return i.FileInfo, err
}

func (f files) Stat(name string) (fs.FileInfo, error)  { return f.stat("stat", name, true) }
func (f files) Lstat(name string) (fs.FileInfo, error) { return f.stat("lstat", name, false) }

func (f files) ReadLink(name string) (string, error) {
	out, err := f.ask("readlink", name, false, `readlink "$real" || { echo it is not a link; exit 1; }`)
	return strings.TrimSuffix(string(out), "\n"), err
}

// Open takes one round trip, which brings a folder's entries or a file's first block.
func (f files) Open(name string) (fs.File, error) {
	out, err := f.ask("open", name, true, statScript+`if [ -d "$real" ]; then `+listScript+"; else "+readScript(0, 1)+"; fi")
	if err != nil {
		return nil, err
	}
	i, rest, err := cutInfo(out, name)
	if err != nil {
		return nil, err
	}
	if !i.IsDir() {
		return &file{i, io.NewSectionReader(&blocks{files: f, name: name, inode: i.inode, data: rest}, 0, i.Size())}, nil
	}
	d := &folder{info: i}
	for len(rest) > 0 {
		var entry info
		if entry, rest, err = cutInfo(rest, ""); err != nil || entry.Name() == "." || entry.Name() == ".." {
			return nil, &fs.PathError{Op: "open", Path: name, Err: errGarbled}
		}
		d.entries = append(d.entries, fs.FileInfoToDirEntry(entry))
	}
	return d, nil
}

var errGarbled = errors.New("the sandbox's stat gave an answer that can't be read")

type info struct {
	fs.FileInfo
	inode uint64
}

// cutInfo reads one line of stat's from the front of out. name is for a line that has none.
func cutInfo(out []byte, name string) (i info, rest []byte, err error) {
	numbers, rest, _ := bytes.Cut(out, []byte(" ./"))
	own, rest, ok := bytes.Cut(rest, []byte("/"))
	h := &tar.Header{Name: cmp.Or(name, string(own))} // it knows Unix's bits for a file's type
	var seconds int64
	if _, err := fmt.Sscanf(string(numbers), "%x %d %d %d", &h.Mode, &h.Size, &seconds, &i.inode); err != nil || !ok || h.Size < 0 {
		return i, nil, errGarbled
	}
	h.ModTime = time.Unix(seconds, 0)
	i.FileInfo = h.FileInfo()
	return i, bytes.TrimPrefix(rest, []byte("\n")), nil
}

type file struct {
	info info
	*io.SectionReader
}

func (f *file) Stat() (fs.FileInfo, error) { return f.info, nil }
func (f *file) Close() error               { return nil }

// blocks fetches a file piece by piece, and more at a time while it is read in order.
type blocks struct {
	files
	name  string
	inode uint64

	mu    sync.Mutex
	start int64
	data  []byte
}

func (b *blocks) ReadAt(p []byte, offset int64) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for n := 0; n < len(p); {
		at, end := offset+int64(n), b.start+int64(len(b.data))
		if at < b.start || at >= end {
			count := int64(1)
			if at == end {
				count = min(maxBlocks, 1+2*int64(len(b.data))/blockBytes)
			}
			out, err := b.ask("read", b.name, true, statScript+readScript(at/blockBytes, count))
			if err != nil {
				return n, err
			}
			i, data, err := cutInfo(out, b.name)
			if err != nil || i.inode != b.inode || int64(len(data)) <= at%blockBytes {
				return n, &fs.PathError{Op: "read", Path: b.name, Err: errors.New("it was replaced or cut short while it was read")}
			}
			b.start, b.data = at-at%blockBytes, data
		}
		n += copy(p[n:], b.data[at-b.start:])
	}
	return len(p), nil
}

type folder struct {
	info    info
	entries []fs.DirEntry
}

func (d *folder) Stat() (fs.FileInfo, error) { return d.info, nil }
func (d *folder) Close() error               { return nil }

func (d *folder) Read([]byte) (int, error) {
	return 0, &fs.PathError{Op: "read", Path: d.info.Name(), Err: errors.New("is a directory")}
}

func (d *folder) ReadDir(n int) ([]fs.DirEntry, error) {
	if n > 0 && len(d.entries) == 0 {
		return nil, io.EOF
	} else if n <= 0 || n > len(d.entries) {
		n = len(d.entries)
	}
	batch := slices.Clip(d.entries[:n])
	d.entries = d.entries[n:]
	return batch, nil
}
