package memory_test

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/rein/rein"
	"github.com/rein/rein/tools/internal/tooltest"
	"github.com/rein/rein/tools/memory"
)

type args = tooltest.Args

func open(t *testing.T, dir, owner string) *tooltest.Driver {
	return tooltest.Open(t, rein.Agent{Tools: []rein.Toolset{memory.Toolset{Store: memory.Dir(dir)}}}, &rein.Options{Owner: owner})
}

func note(name, content string) args {
	return args{"name": name, "description": "Tea: [green]\n---", "type": "user", "content": content}
}

func holds(t *testing.T, path, want string) {
	t.Helper()
	if data, _ := os.ReadFile(path); !strings.HasSuffix(string(data), want) {
		t.Errorf("%s holds %q, want %q", path, data, want)
	}
}

func TestAMemoryOutlastsItsSession(t *testing.T) {
	dir := t.TempDir() + "/new"
	d := open(t, dir, "")
	d.Is("memory_read", args{}, "There are no memories yet.")
	d.OK("memory_write", note("Drink Choice", "first"))
	d.OK("memory_write", note("drink-choice", "No sugar.\r\n"))
	holds(t, dir+"/drink-choice.md", "---\nname: drink-choice\ndescription: 'Tea: [green] ---'\ntype: user\n---\n\nNo sugar.\n")
	holds(t, dir+"/MEMORY.md", "\n\n- [drink-choice](drink-choice.md) (user): Tea: \\[green\\] ---\n")

	d = open(t, dir, "")
	d.Is("memory_read", args{}, "drink-choice (user): Tea: [green] ---")
	d.OK("memory_write", note("drink-choice", "No sugar.")) // as after a crash
	d.Is("memory_read", args{"name": "drink-choice"}, "drink-choice (user): Tea: [green] ---\n\nNo sugar.")
	d.OK("memory_delete", args{"name": "drink-choice"})
	d.Fails("memory_read", args{"name": "drink-choice"}, "no memory")
	holds(t, dir+"/MEMORY.md", "not this.\n\n")
	for _, name := range []string{"../x", "MEMORY.md", "", ".lock"} {
		d.Fails("memory_write", note(name, "x"), "can't name a memory")
	}
}

func TestOwnersSeeOnlyTheirOwn(t *testing.T) {
	dir := t.TempDir()
	for _, owner := range []string{"ann", "Ann", "", "..", "a/b", "a-b", strings.Repeat("é", 100)} {
		d := open(t, dir, owner)
		d.Is("memory_read", args{}, "There are no memories yet.")
		d.OK("memory_write", note("mine", "of "+owner))
	}
}

func TestConcurrentSessionsLoseNothing(t *testing.T) {
	dir := t.TempDir()
	open(t, dir, "").OK("memory_write", note("shared", "start"))
	open(t, dir, "").Fails("memory_delete", args{"name": "shared"}, "have not read")
	var group sync.WaitGroup
	for i := range 6 {
		d := open(t, dir, "")
		group.Go(func() {
			d.Call("memory_write", note(fmt.Sprint("own", i), "x"))
			for range 6 { // each failure is another's success
				_, content, _ := strings.Cut(d.Call("memory_read", args{"name": "shared"}).Text, "\n\n")
				if !d.Call("memory_write", note("shared", fmt.Sprint(content, " +", i))).IsError {
					return
				}
			}
		})
	}
	group.Wait()
	shared, _ := os.ReadFile(dir + "/shared.md")
	if index, _ := os.ReadFile(dir + "/MEMORY.md"); strings.Count(string(shared), "+") != 6 || strings.Count(string(index), "\n- ") != 7 {
		t.Errorf("got %s and %s", shared, index)
	}
}

func TestFilesThatAPersonEditedAreReadAndKept(t *testing.T) {
	dir := tooltest.Tree(t, map[string]string{"My Notes.MD": "\ufeff---\r\nType: Project\r\ndescription: Due: May\r\n---\r\né\r\n", "broken.md": "plain"})
	d := open(t, dir, "")
	d.Is("memory_read", args{"name": "my-notes"}, "my-notes (project): Due: May\n\né")
	d.OK("memory_write", note("my-notes", "new"))
	holds(t, dir+"/My Notes.MD", "new\n")
	d.Fails("memory_write", note("broken", "x"), "no front matter")
	holds(t, dir+"/broken.md", "plain")
	if notices := tooltest.Events[*rein.Notice](d); len(notices) != 1 || !strings.Contains(notices[0].Text, "broken.md") {
		t.Errorf("the notices are %v", notices)
	}
}
