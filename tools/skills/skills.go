// Package skills gives a model skills in the Agent Skills format.
//
// A skill is a folder with a SKILL.md, whose front matter has a name and a
// description. Only those two are in the instructions. The model loads the rest
// with the tool skill when a task calls for it, and finds the skill's other files
// in the workspace under .skills/NAME. The user is told of each skill that is skipped.
package skills

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/rein/rein"
	"github.com/rein/rein/internal/clip"
	"github.com/rein/rein/internal/stage"
	"github.com/rein/rein/sandbox"
)

// home is the workspace's folder for skills.
const home = ".skills"

// Toolset gives a session skills. With none, it adds no tool.
type Toolset struct {
	// Dirs are folders of skills (DIR/name/SKILL.md), or single skills
	// (DIR/SKILL.md). Each must exist. Of two skills with one name, the first is used.
	Dirs []string
}

// Open implements [rein.Toolset].
func (t Toolset) Open(ctx context.Context, scope *rein.Scope) (*rein.Kit, error) {
	all, err := find(t.Dirs, scope.Notify)
	if err != nil || len(all) == 0 {
		return nil, err
	}
	list := "Skills are instructions for special tasks. If one fits the task, call the skill tool first."
	var names []string
	for _, s := range all {
		list, names = fmt.Sprintf("%s\n- %s: %s", list, s.Name, s.Description), append(names, s.Name)
		// The user's own folder gets only the skills that are used.
		if box := scope.Sandbox; box != nil && !box.Info().Borrowed {
			if err := s.place(ctx, box); err != nil {
				return nil, err
			}
		}
	}

	type args struct {
		Name string `json:"name"`
	}
	tool := rein.Func("skill", "Loads the instructions of a skill.", func(ctx context.Context, in args) (string, error) {
		i := slices.IndexFunc(all, func(s *skill) bool { return strings.EqualFold(s.Name, in.Name) })
		if i < 0 {
			return "", fmt.Errorf("there is no skill %q: the skills are %s", in.Name, strings.Join(names, ", "))
		}
		return all[i].load(ctx, scope.Sandbox)
	})
	// Its one effect, a copy of files that the user chose, does no harm if it is thrown away.
	tool.Effect, tool.Source = rein.ReadOnly, rein.SourceBuiltin
	return &rein.Kit{Tools: []*rein.Tool{tool}, Instructions: list}, nil
}

func (s *skill) load(ctx context.Context, box sandbox.Sandbox) (string, error) {
	if !slices.ContainsFunc(s.files, func(name string) bool { return !strings.EqualFold(name, "SKILL.md") }) {
		return s.body, nil
	} else if box == nil {
		return s.body + "\n\n(The skill's other files are not available, as there is no workspace.)", nil
	}
	if err := s.place(ctx, box); err != nil {
		return "", err
	}
	return fmt.Sprintf("%s\n\n(Paths above are relative to %s/%s/, which holds: %s)", s.body, home, s.Name, clip.Middle(strings.Join(s.files, ", "), 1500, nil)), nil
}

// place copies those of the skill's files that the workspace lacks, or has in another version.
func (s *skill) place(ctx context.Context, box sandbox.Sandbox) error {
	fsys := box.Files(ctx)
	write := func(ctx context.Context, name string, content io.Reader, perm fs.FileMode) error {
		data, err := io.ReadAll(content)
		if err != nil {
			return err
		}
		if info, err := fs.Stat(fsys, name); err == nil && info.Size() == int64(len(data)) {
			if there, err := fs.ReadFile(fsys, name); err == nil && bytes.Equal(there, data) {
				return nil
			}
		}
		return box.WriteFile(ctx, name, bytes.NewReader(data), perm)
	}
	root, err := os.OpenRoot(s.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	// This keeps the copies out of the user's commits and the model's searches.
	if _, err = fs.Stat(fsys, home+"/.gitignore"); errors.Is(err, fs.ErrNotExist) {
		err = box.WriteFile(ctx, home+"/.gitignore", strings.NewReader("*\n"), 0)
	}
	if err == nil {
		err = stage.Copy(ctx, root.FS(), s.files, stage.Under(path.Join(home, s.Name), write))
	}
	if err != nil {
		return fmt.Errorf("copying the skill in %s to the workspace: %w", s.dir, err)
	}
	return nil
}
