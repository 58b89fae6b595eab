package skills

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/rein/rein/internal/clip"
	"github.com/rein/rein/internal/frontmatter"
	"github.com/rein/rein/internal/textfile"
)

const (
	maxFiles       = 2000
	maxBytes       = 64 << 20
	maxDescription = 2048
)

type skill struct {
	Name        string `yaml:"name"`
	Description string `yaml:"description"`

	dir, body string
	files     []string
}

var errNoSkill = errors.New("it has no SKILL.md")

// find reads the skills in some folders, and tells of all that it leaves out.
func find(dirs []string, tell func(string)) (found []*skill, err error) {
	for _, dir := range dirs {
		entries, err := os.ReadDir(dir)
		if err != nil {
			return nil, fmt.Errorf("can't read the folder of skills: %w", err)
		}
		folders := []string{dir}
		if !slices.ContainsFunc(entries, isSkillFile) {
			folders = nil
			for _, e := range entries {
				folder := filepath.Join(dir, e.Name())
				if info, err := os.Stat(folder); !strings.HasPrefix(e.Name(), ".") && (err != nil || info.IsDir()) {
					folders = append(folders, folder)
				}
			}
		}
		if len(folders) == 0 {
			tell(fmt.Sprintf("There are no skills in %s: put each in NAME/SKILL.md.", dir))
		}
		for _, folder := range folders {
			s, err := read(folder, tell)
			if i := slices.IndexFunc(found, func(other *skill) bool { return err == nil && strings.EqualFold(other.Name, s.Name) }); i >= 0 {
				err = fmt.Errorf("the skill in %s has the same name", found[i].dir)
			}
			if err != nil {
				tell(fmt.Sprintf("The skill in %s was skipped: %v.", folder, err))
			} else {
				found = append(found, s)
			}
		}
	}
	return found, nil
}

func isSkillFile(e fs.DirEntry) bool { return strings.EqualFold(e.Name(), "SKILL.md") }

func read(dir string, tell func(string)) (*skill, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(entries, isSkillFile)
	if i < 0 {
		return nil, errNoSkill
	}
	file := filepath.Join(dir, entries[i].Name())
	if info, err := os.Stat(file); err != nil || !info.Mode().IsRegular() {
		return nil, cmp.Or(err, errNoSkill)
	}
	text, err := textfile.Read(file)
	if err != nil {
		return nil, err
	}
	s := &skill{dir: dir}
	if s.body, err = frontmatter.Parse(text, s); err != nil {
		return nil, err
	}
	abs, _ := filepath.Abs(dir)
	s.Name = strings.Join(strings.Fields(cmp.Or(s.Name, filepath.Base(abs))), "-")
	s.Description = clip.Head(strings.Join(strings.Fields(s.Description), " "), maxDescription)
	if s.Name == "" || s.Name[0] == '.' || len(s.Name) > 128 || strings.ContainsFunc(s.Name, func(r rune) bool {
		return !unicode.In(r, unicode.Letter, unicode.Mark, unicode.Digit) && !strings.ContainsRune("-_.", r)
	}) {
		return nil, fmt.Errorf("its name %.200q is not made of letters, digits and hyphens", s.Name)
	} else if s.Description == "" {
		return nil, errors.New("its front matter has no description: add one that says when to use it")
	}
	return s, s.list(tell)
}

// list finds the skill's files. It follows no link out of the folder, which
// could bring a file of the user's into the workspace.
func (s *skill) list(tell func(string)) error {
	root, err := os.OpenRoot(s.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	var size int64
	return fs.WalkDir(root.FS(), ".", func(name string, e fs.DirEntry, err error) error {
		if err != nil {
			return err
		} else if e.IsDir() && name != "." && (e.Name()[0] == '.' || e.Name() == "__pycache__") {
			return fs.SkipDir
		} else if e.IsDir() || e.Name()[0] == '.' { // such as .env
			return nil
		}
		info, err := root.Stat(name)
		if err != nil || !info.Mode().IsRegular() {
			tell(fmt.Sprintf("%s was not copied to the workspace: it is not a file inside the skill's folder.", filepath.Join(s.dir, name)))
			return nil
		}
		if s.files, size = append(s.files, name), size+info.Size(); len(s.files) > maxFiles || size > maxBytes {
			return fmt.Errorf("it has over %d files or %d MB", maxFiles, maxBytes>>20)
		}
		return nil
	})
}
