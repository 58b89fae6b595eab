package skills_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rein/rein"
	"github.com/rein/rein/llm/llmtest"
	"github.com/rein/rein/sandbox/local"
	"github.com/rein/rein/tools/internal/tooltest"
	"github.com/rein/rein/tools/skills"
)

type tree = map[string]string

func with(dirs ...string) rein.Agent {
	return rein.Agent{Tools: []rein.Toolset{skills.Toolset{Dirs: dirs}}}
}

func TestSkillsAreListedAndLoadedHoweverTheyWereSaved(t *testing.T) {
	d := tooltest.Open(t, with(tooltest.Tree(t, tree{
		"a/SKILL.md": "\ufeff---\r\nname: review\r\ndescription: Review code: style and bugs\r\n---\r\nStep é.\r\nStep 2.\r\n",
		"b/skill.md": "---\nDescription: |\n  Two\n  lines\n---\nB",
		"README.md":  "not a skill", ".git/config": "",
	}), tooltest.Tree(t, tree{"SKILL.md": "---\nname: One Alone\ndescription: c\n---\nC"})), nil)
	d.Is("skill", tooltest.Args{"name": "Review"}, "Step é.\nStep 2.")
	d.Fails("skill", tooltest.Args{"name": "x"}, "review, b, One-Alone")
	if got := d.Model.Requests()[0].Instructions; !strings.HasSuffix(got, "\n- review: Review code: style and bugs\n- b: Two lines\n- One-Alone: c") {
		t.Errorf("the instructions are %q", got)
	}
	if notices := tooltest.Events[*rein.Notice](d); len(notices) > 0 {
		t.Errorf("got the notice %s", notices[0].Text)
	}
}

func TestEverySkippedSkillIsReported(t *testing.T) {
	dir := tooltest.Tree(t, tree{
		"a/SKILL.md": "---\ndescription: x\n---", "b/SKILL.md": "---\nname: A\ndescription: x\n---", "c/SKILL.md": "# C", "d/notes.md": "",
		"e/SKILL.md": "---\nname: e\n---", "f/SKILL.md": "---\nname: ../f\ndescription: x\n---", "g/SKILL.md": "---\ndescription: caf\xe9\n---", "h": "-> absent",
	})
	d := tooltest.Open(t, with(dir, t.TempDir()), nil)
	d.Play(llmtest.Say("hello"))
	notices := tooltest.Events[*rein.Notice](d)
	for i, want := range []string{"same name", "no front matter", "no SKILL.md", "no description", "its name", "UTF-8", "h was skipped", "no skills in"} {
		if i >= len(notices) || !strings.Contains(notices[i].Text, want) {
			t.Fatalf("notice %d of %d lacks %q", i, len(notices), want)
		}
	}
	agent := with(dir + "/absent")
	agent.Model = d.Model
	if _, err := agent.Run(t.Context(), "x", nil); err == nil || !strings.Contains(err.Error(), "absent") {
		t.Errorf("a missing folder gave %v", err)
	}
}

func TestASkillsFilesAreInTheWorkspace(t *testing.T) {
	outside := tooltest.Tree(t, tree{"key": "secret"})
	dir := tooltest.Tree(t, tree{"a/SKILL.md": "---\ndescription: x\n---\nRun it.", "a/bin/run": "1", "a/.env": "secret", "a/.git/config": "secret", "a/link": "-> " + outside + "/key"})
	_ = os.Chmod(dir+"/a/bin/run", 0o755)
	tooltest.Open(t, with(dir), nil).Is("skill", tooltest.Args{"name": "a"}, "Run it.\n\n(The skill's other files are not available, as there is no workspace.)")
	for _, borrowed := range []string{"", t.TempDir()} {
		agent := with(dir)
		agent.Sandbox = &local.Provider{Root: t.TempDir(), Dir: borrowed}
		d := tooltest.Open(t, agent, nil)
		placed := filepath.Join(d.Snapshot().Workspace, ".skills")
		if _, err := os.Stat(placed); (err == nil) != (borrowed == "") {
			t.Errorf("before loading in %q: %v", borrowed, err)
		}
		d.Is("skill", tooltest.Args{"name": "a"}, "Run it.\n\n(Paths above are relative to .skills/a/, which holds: SKILL.md, bin/run)")
		entries, _ := os.ReadDir(placed + "/a")
		if info, err := os.Stat(placed + "/a/bin/run"); err != nil || info.Mode()&0o100 == 0 || len(entries) != 2 {
			t.Errorf("the copy holds %v: %v", entries, err)
		}
	}
}
