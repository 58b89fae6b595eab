package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/rein/rein"
	"github.com/rein/rein/internal/frontmatter"
	"github.com/rein/rein/internal/screen"
	"github.com/rein/rein/internal/textfile"
)

// teamConfig gives the agent sub-agents that are declared in Markdown files.
type teamConfig struct{ dirs []string }

func (t *teamConfig) flags(set *pflag.FlagSet) {
	set.StringArrayVar(&t.dirs, "agents", nil, "offer the sub-agents in the Markdown files of `DIR` (repeatable)")
	mark(set, isPath, "agents")
}

func (t *teamConfig) apply(_ context.Context, a *app, agent *rein.Agent) error {
	files := map[string]string{} // by lower-case name, as lists of tools are matched
	for _, dir := range t.dirs {
		paths, err := agentFiles(dir)
		if err != nil {
			return fmt.Errorf("--agents: %w", err)
		}
		for _, path := range paths {
			text, err := textfile.Read(path)
			if err != nil {
				return fmt.Errorf("--agents: %w", err)
			}
			sub, err := parseSubAgent(text, strings.TrimSuffix(filepath.Base(path), filepath.Ext(path)))
			if err != nil {
				return fmt.Errorf("--agents: %s: %w", path, err)
			} else if other := files[strings.ToLower(sub.Name)]; other != "" {
				return fmt.Errorf("--agents: %s and %s both name an agent %q: rename one", other, path, sub.Name)
			}
			if sub.Tools == nil {
				a.tell.Print(screen.Yellow, "%s lists no tools, so it gets none. Add tools: read, grep (or * for all, or [] for none)", path)
			}
			agent.Tools, files[strings.ToLower(sub.Name)] = append(agent.Tools, sub), path
		}
	}
	return nil
}

func agentFiles(dir string) (paths []string, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		name, path := strings.ToLower(entry.Name()), filepath.Join(dir, entry.Name())
		if filepath.Ext(name) == ".md" && name[0] != '.' && name != "readme.md" && !entry.IsDir() {
			paths = append(paths, path)
		}
	}
	if err == nil && len(paths) == 0 {
		err = fmt.Errorf("%s has no NAME.md file that declares a sub-agent", dir)
	}
	return paths, err
}

func parseSubAgent(text, defaultName string) (sub rein.SubAgent, err error) {
	var front struct {
		Name        string    `yaml:"name"`
		Description string    `yaml:"description"`
		Tools       yaml.Node `yaml:"tools"`
	}
	if sub.Instructions, err = frontmatter.Parse(text, &front); err != nil {
		return sub, err
	}
	sub.Name, sub.Description = cmp.Or(strings.TrimSpace(front.Name), defaultName), strings.TrimSpace(front.Description)
	listed := []string{front.Tools.Value}
	switch {
	case !regexp.MustCompile(`^[\w-]{1,64}$`).MatchString(sub.Name):
		return sub, fmt.Errorf("its name, %.80q, must be 1 to 64 ASCII letters, digits, - or _: set name in the front matter", sub.Name)
	case slices.Contains(builtinTools, strings.ToLower(sub.Name)):
		return sub, fmt.Errorf("its name, %q, is that of a built-in tool: choose another", sub.Name)
	case sub.Description == "":
		return sub, errors.New("it has no description: add one that says when to call on this agent")
	case front.Tools.IsZero():
		return sub, nil
	case front.Tools.Kind != yaml.ScalarNode && front.Tools.Decode(&listed) != nil:
		return sub, errors.New("its tools must be names, such as tools: read, grep")
	}
	// Files written for other coding agents call these three by other names.
	spellings := map[string]string{"bash": "shell", "webfetch": "web_fetch", "websearch": "web_search"}
	sub.Tools = []string{}
	for name := range strings.FieldsFuncSeq(strings.ToLower(strings.Join(listed, ",")), func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		if strings.ContainsAny(name, "()") {
			return sub, fmt.Errorf("its tools must be plain names, and %.80q is part of a rule: give rules with --deny or --ask", name)
		}
		sub.Tools = append(sub.Tools, cmp.Or(spellings[name], name))
	}
	return sub, nil
}
