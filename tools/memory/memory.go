// Package memory lets a model keep notes from one session to the next.
//
// Memories belong to the session's owner, and no owner sees another's. The model
// lists and reads them with a tool; they are not put in the instructions, which
// must stay the same for the whole of a session. It may replace or delete only
// the version of a memory that it has read, so concurrent sessions lose nothing.
package memory

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/rein/rein"
)

// A Memory is one note.
type Memory struct {
	// Name is up to 64 lower-case letters, digits, - or _.
	Name        string `json:"name" yaml:"name" jsonschema:"short, such as coding-style"`
	Description string `json:"description" yaml:"description" min:"1" max:"200" jsonschema:"one line that says what it holds"`
	// Type is user, project, feedback or reference.
	Type    string `json:"type" yaml:"type" enum:"user,project,feedback,reference"`
	Content string `json:"content" yaml:"-" min:"1" max:"10000"`
}

// A Store keeps memories by owner, which may be any string. It is safe for concurrent use.
type Store interface {
	// List returns an owner's memories by name. With an error, it may still
	// return those that it could read.
	List(ctx context.Context, owner string) ([]Memory, error)
	// Update replaces a memory with what change returns, in one atomic step. Nil
	// stands for no memory, on both sides. If change fails, nothing changes.
	Update(ctx context.Context, owner, name string, change func(old *Memory) (*Memory, error)) error
}

// Toolset gives a session memory_read, memory_write and memory_delete.
type Toolset struct {
	// Store is required. See [Dir].
	Store Store
}

const instructions = "You have a memory that outlasts this conversation. Call memory_read at the start to see what it holds. " +
	"Save with memory_write what will help later: who the user is (user), ongoing work (project), corrections (feedback) and where things are (reference). Never save secrets."

// Open implements [rein.Toolset].
func (t Toolset) Open(_ context.Context, scope *rein.Scope) (*rein.Kit, error) {
	if t.Store == nil {
		return nil, errors.New("the memory tools need a store: set memory.Toolset.Store, such as to memory.Dir(folder)")
	}
	s := shelf{t.Store, scope}
	read := rein.Func("memory_read", "Reads a memory. With no name, lists them all.", s.read)
	write := rein.Func("memory_write", "Saves a memory, or replaces one that you have read.", s.write)
	remove := rein.Func("memory_delete", "Deletes a memory that you have read.", s.remove)
	read.Effect, write.Effect, remove.Effect = rein.ReadOnly, rein.Idempotent, rein.Idempotent
	read.Source, write.Source, remove.Source = rein.SourceBuiltin, rein.SourceBuiltin, rein.SourceBuiltin
	return &rein.Kit{Tools: []*rein.Tool{read, write, remove}, Instructions: instructions}, nil
}

// A shelf is a store as one session sees it.
type shelf struct {
	store Store
	scope *rein.Scope
}

func (m *Memory) version() string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", *m)))[:16]
}

func (m *Memory) summary() string { return fmt.Sprintf("%s (%s): %s", m.Name, m.Type, m.Description) }

// tidyName gives one spelling to the names that a disk may treat as one.
func tidyName(name string) string {
	return strings.TrimSuffix(strings.Join(strings.Fields(strings.ToLower(name)), "-"), ".md")
}

func checkName(name string) error {
	if name == "" || len(name) > 64 || name == "memory" || strings.ContainsFunc(name, func(r rune) bool {
		return unicode.IsUpper(r) || !unicode.In(r, unicode.Letter, unicode.Digit) && r != '-' && r != '_'
	}) {
		return fmt.Errorf("%.100q can't name a memory: use up to 64 lower-case letters, digits and hyphens, such as coding-style", name)
	}
	return nil
}

func (s shelf) read(ctx context.Context, in struct {
	Name string `json:"name,omitempty"`
}) (string, error) {
	all, err := s.store.List(ctx, s.scope.Owner)
	if err != nil && len(all) == 0 {
		return "", err
	} else if err != nil {
		s.scope.Notify("Some memories were skipped: " + err.Error())
	}
	if i := slices.IndexFunc(all, func(m Memory) bool { return m.Name == tidyName(in.Name) }); i >= 0 {
		rein.CallFrom(ctx).Remember("memory "+all[i].Name, all[i].version())
		return all[i].summary() + "\n\n" + all[i].Content, nil
	} else if in.Name != "" {
		return "", fmt.Errorf("there is no memory %q: call with no name to list them", in.Name)
	} else if len(all) == 0 {
		return "There are no memories yet.", nil
	}
	lines := make([]string, len(all))
	for i, m := range all {
		lines[i] = m.summary()
	}
	return strings.Join(lines, "\n"), nil
}

func (s shelf) write(ctx context.Context, m Memory) (string, error) {
	m.Name, m.Description = tidyName(m.Name), strings.Join(strings.Fields(m.Description), " ")
	m.Content = strings.TrimSpace(strings.ReplaceAll(m.Content, "\r", ""))
	if err := s.replace(ctx, m.Name, &m); err != nil {
		return "", err
	}
	rein.CallFrom(ctx).Remember("memory "+m.Name, m.version())
	return "Saved " + m.Name + ".", nil
}

func (s shelf) remove(ctx context.Context, in struct {
	Name string `json:"name"`
}) (string, error) {
	if err := s.replace(ctx, tidyName(in.Name), nil); err != nil {
		return "", err
	}
	return "There is now no memory " + tidyName(in.Name) + ".", nil
}

func (s shelf) replace(ctx context.Context, name string, with *Memory) error {
	if err := checkName(name); err != nil {
		return err
	}
	return s.store.Update(ctx, s.scope.Owner, name, func(old *Memory) (*Memory, error) {
		if old != nil && (with == nil || *old != *with) && rein.CallFrom(ctx).Recall("memory "+name) != old.version() {
			return nil, fmt.Errorf("the memory %s holds something that you have not read: call memory_read for it, and keep what still holds", name)
		}
		return with, nil
	})
}
