package memory

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/rein/rein/internal/durable"
	"github.com/rein/rein/internal/frontmatter"
	"github.com/rein/rein/internal/textfile"
)

const (
	indexFile = "MEMORY.md"
	lockWait  = 30 * time.Second
)

// Dir is a [Store] in a folder, which is made when first needed. Each memory is
// NAME.md, with front matter, for people to read and edit too, and MEMORY.md is an
// index that each change derives from them. An owner other than "" has a folder
// under owners. Any number of processes may share a Dir.
type Dir string

func (d Dir) folder(owner string) string {
	if owner == "" {
		return string(d)
	}
	// The hash tells owners apart, also on a disk that ignores case. The rest helps a person.
	label := strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= '0' && r <= '9' {
			return r
		}
		return '-'
	}, strings.ToLower(owner))
	sum := sha256.Sum256([]byte(owner))
	return filepath.Join(string(d), "owners", fmt.Sprintf("%.32s-%x", label, sum[:16]))
}

// A file is a memory as found on disk. A person may have named or broken it in any way.
type file struct {
	name   string
	memory Memory
	err    error
}

func readFiles(folder string) (files []file, err error) {
	entries, err := os.ReadDir(folder)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, e := range entries {
		if name := e.Name(); e.IsDir() || name[0] == '.' || !strings.EqualFold(filepath.Ext(name), ".md") || strings.EqualFold(name, indexFile) {
			continue
		}
		f, path := file{name: e.Name()}, filepath.Join(folder, e.Name())
		var text string
		if text, f.err = textfile.Read(path); errors.Is(f.err, fs.ErrNotExist) {
			continue // just deleted
		} else if f.err == nil {
			if f.memory.Content, f.err = frontmatter.Parse(text, &f.memory); f.err != nil {
				f.err = fmt.Errorf("%s: %w", path, f.err)
			}
		}
		m := &f.memory
		m.Name, m.Description = tidyName(f.name), strings.Join(strings.Fields(m.Description), " ")
		m.Type = cmp.Or(strings.ToLower(m.Type), "reference")
		files = append(files, f)
	}
	return files, err
}

// List implements [Store]. Its error names each file that it could not read.
func (d Dir) List(_ context.Context, owner string) (all []Memory, err error) {
	files, err := readFiles(d.folder(owner))
	for _, f := range files {
		if err = errors.Join(err, f.err); f.err == nil {
			all = append(all, f.memory)
		}
	}
	slices.SortStableFunc(all, func(a, b Memory) int { return strings.Compare(a.Name, b.Name) })
	return all, err
}

// Update implements [Store]. It never replaces a file that it can't read.
func (d Dir) Update(ctx context.Context, owner, name string, change func(*Memory) (*Memory, error)) error {
	folder := d.folder(owner)
	if d == "" {
		return errors.New("memory.Dir is empty: give it a folder")
	} else if err := checkName(name); err != nil {
		return err
	} else if err := durable.MkdirAll(folder, 0o700); err != nil {
		return err
	}
	root, err := os.OpenRoot(folder)
	if err != nil {
		return err
	}
	defer root.Close()
	ctx, cancel := context.WithTimeout(ctx, lockWait)
	defer cancel()
	lock := flock.New(filepath.Join(folder, ".lock"))
	if _, err := lock.TryLockContext(ctx, 5*time.Millisecond); err != nil {
		return fmt.Errorf("can't lock the memories in %s: %w", folder, err)
	}
	defer lock.Close()

	files, err := readFiles(folder)
	if err != nil {
		return err
	}
	target, old := name+".md", (*Memory)(nil)
	if i := slices.IndexFunc(files, func(f file) bool { return f.memory.Name == name }); i >= 0 {
		if files[i].err != nil {
			return fmt.Errorf("choose another name, since this one's file can't be read: %w", files[i].err)
		}
		target, old = files[i].name, new(files[i].memory)
		files = slices.Delete(files, i, i+1)
	}
	m, err := change(old)
	if err == nil && m != nil {
		f := file{name: target, memory: *m}
		f.memory.Name = name
		var text string
		if text, err = frontmatter.Format(f.memory, m.Content); err == nil {
			files, err = append(files, f), durable.WriteFile(root, target, strings.NewReader(text), 0o600, 0o700)
		}
	} else if err == nil && old != nil {
		err = root.Remove(target)
	}
	if err != nil {
		return err
	}
	return durable.WriteFile(root, indexFile, strings.NewReader(index(files)), 0o600, 0o700)
}

func index(files []file) string {
	escape := strings.NewReplacer(`\`, `\\`, "[", `\[`, "]", `\]`, "<", `\<`, "\n", " ")
	var lines []string
	for _, f := range files {
		if m := f.memory; f.err == nil {
			lines = append(lines, fmt.Sprintf("- [%s](%s) (%s): %s\n", escape.Replace(m.Name), url.PathEscape(f.name), escape.Replace(m.Type), escape.Replace(m.Description)))
		}
	}
	slices.Sort(lines)
	return "# Memory\n\nThis index is made from the files beside it. Edit those, not this.\n\n" + strings.Join(lines, "")
}
