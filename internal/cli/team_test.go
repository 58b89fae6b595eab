package cli_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/llmtest"
)

func toolNames(req *llm.Request) (names []string) {
	for _, tool := range req.Tools {
		if tool.Name != "read_result" {
			names = append(names, tool.Name)
		}
	}
	return names
}

func TestSubAgentFilesWorkAsPeopleSaveThem(t *testing.T) {
	t.Parallel()
	const clean = "---\nname: scout\ndescription: Looks around.\ntools: shell, read\n---\n\nBe thorough.\n"
	wide := "\xff\xfe"
	for _, unit := range utf16.Encode([]rune(clean)) {
		wide += string([]byte{byte(unit), byte(unit >> 8)})
	}
	for name, text := range map[string]string{
		"clean.md":   clean,
		"windows.MD": "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"wide.md":    wide,
		"scout.md":   "\n---\nDescription: Looks around. Use when: lost\nTools:\n  - Bash\n  - Read\nmodel: other\n---\nBe thorough.",
		"flow.md":    strings.Replace(clean, "shell, read", "[shell, 'rea*']", 1),
	} {
		u := newUser(t, llmtest.Script(llmtest.Call("scout", `{"task":"look"}`), llmtest.Say("Seen."), llmtest.Say("Done.")))
		u.write(filepath.Join("team", name), text)
		u.write("team/README.md", "Our agents.")
		u.write("team/._"+name, "\x00\x05")
		lacks(t, u.rein(0, "run", "go", "--agents", "team").stderr, name)
		child := u.model.Requests()[1]
		is(t, name+": instructions", child.Instructions, "Be thorough.")
		is(t, name+": tools", fmt.Sprint(toolNames(child)), "[shell read]")
		has(t, string(u.server.Bodies()[0]), "Looks around.")
		has(t, u.lastSent(), "Seen.")
	}
}

func TestSubAgentsAreKeptForAResumeElsewhere(t *testing.T) {
	t.Parallel()
	u := newUser(t, llmtest.Script(llmtest.Call("all", `{"task":"look"}`), shellCall("echo deep"), llmtest.Say("Seen."), llmtest.Say("Done.")))
	u.write("a/all.md", "---\ndescription: Does anything.\ntools: *\n---\n")
	u.write("b/none.md", "---\ndescription: Only thinks.\n---\n")
	u.write("b/typo.md", "---\ndescription: Reads.\ntools: raed\n---\n")
	has(t, u.rein(3, "run", "go", "--agents", "a", "--agents", "b", "--ask", "shell", "--session", "s").stderr, "none.md lists no tools", "typo goes without raed", "all › shell")
	u.dir = t.TempDir()
	is(t, "answer", u.rein(0, "resume", "s", "--approve-all").stdout, "Done.\n")
	has(t, toolResults(u.model.Requests()[2])[0].Text, "deep")
}

func TestEveryBuiltInToolCanBeListedForASubAgent(t *testing.T) {
	t.Parallel()
	u := newUser(t, llmtest.Script(llmtest.Say("One."), llmtest.Say("Two.")))
	u.rein(0, "run", "go", "--memory", "notes")
	u.write("team/all.md", "---\ndescription: d\ntools: "+strings.Join(toolNames(u.model.Requests()[0]), ", ")+"\n---\n")
	lacks(t, u.rein(0, "run", "go", "--memory", "notes", "--agents", "team").stderr, "no tool")
}

func TestBadSubAgentFilesAreNamed(t *testing.T) {
	t.Parallel()
	u := newUser(t, llmtest.Script())
	u.write("team/a.md", "---\ndescription: d\ntools: []\n---\n")
	for text, want := range map[string]string{
		"Just text":                                       "no front matter",
		"---\ndescription: d\n":                           "does not end",
		"---\ntools: read\n---\n":                         "no description",
		"---\nname: my scout\n---\n":                      "letters, digits",
		"---\nname: Grep\n---\n":                          "built-in tool",
		"---\ndescription: caf\xe9\n---\n":                "UTF-8",
		"---\nname: A\ndescription: d\n---\n":             "both name",
		"---\ndescription: d\ntools: {read: true}\n---\n": "must be names",
		"---\ndescription: d\ntools: shell(git *)\n---\n": "--deny",
	} {
		u.write("team/bad.md", text)
		has(t, u.rein(2, "run", "go", "--agents", "team").stderr, "bad.md", want)
	}
	has(t, u.rein(2, "run", "go", "--agents", "nowhere").stderr, "nowhere")
	has(t, u.rein(2, "run", "go", "--agents", ".").stderr, "no NAME.md")
	is(t, "requests", len(u.model.Requests()), 0)
}

func TestARuleMayNameASubAgentButNoOtherStranger(t *testing.T) {
	u := newUser(t, llmtest.Script(llmtest.Say("ok")))
	u.write("agents/Scout.md", "---\ndescription: Looks around.\ntools: read\n---\nLook.")
	has(t, u.rein(2, "run", "Go", "--agents", "agents", "--deny", "shel(rm *)").stderr, "names no tool", "scout")
	u.rein(0, "run", "Go", "--agents", "agents", "--deny", "Scout")
}
