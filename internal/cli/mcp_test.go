package cli_test

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/rein/rein/llm/llmtest"
)

// mcpRun calls the tool of a new `rein mcp`, and returns the result's JSON and session.
func (u *user) mcpRun(task string, flags ...string) (result, session string) {
	u.t.Helper()
	cmd := u.command(append([]string{"mcp"}, flags...)...)
	cmd.Stdin = nil
	client, err := sdk.NewClient(&sdk.Implementation{Name: "editor"}, nil).Connect(u.t.Context(), &sdk.CommandTransport{Command: cmd}, nil)
	if err != nil {
		u.t.Fatal(err)
	}
	res, err := client.CallTool(u.t.Context(), &sdk.CallToolParams{Name: "run", Arguments: map[string]string{"task": task}})
	if err != nil {
		u.t.Fatal(err)
	}
	is(u.t, "the exit when its client leaves", client.Close(), nil)
	data, _ := json.Marshal(res)
	fields, _ := res.StructuredContent.(map[string]any)
	return string(data), fmt.Sprint(fields["session"])
}

func TestMCPClientRunsATaskFromFilesToFiles(t *testing.T) {
	t.Parallel()
	u := newUser(t, llmtest.Script(shellCall("tr a-z A-Z <in.txt >out.txt"), llmtest.Call("finish", `{"reason":"shouted","paths":["out.txt"]}`)))
	u.write("in.txt", "hello")
	result, _ := u.mcpRun("shout it", "--input", "in.txt", "--output", "out", "--allow", "shell")
	has(t, result, "shouted", `"stop":"completed"`, `"resource_link"`, "/out/out.txt")
	is(t, "file", u.read("out/out.txt"), "HELLO")
	has(t, u.rein(0, "sessions").stdout, "shout it")
}

func TestRunPausedOverMCPIsApprovedFromTheCommandLine(t *testing.T) {
	t.Parallel()
	u := newUser(t, llmtest.Script(shellCall("echo ran >proof"), llmtest.Say("all done")))
	result, session := u.mcpRun("go", "--ask", "shell", "--dir", ".")
	has(t, result, `"isError":true`, "rein resume "+session)
	is(t, "file before the approval", u.read("proof"), "")
	has(t, u.rein(0, "resume", session, "--approve-all").stdout, "all done")
	is(t, "file", u.read("proof"), "ran\n")
}

// mcpFile writes a config whose server "inner" is another rein, with a model of its own.
func (u *user) mcpFile(inner *llmtest.Model) {
	self, _ := os.Executable()
	u.write("mcp.json", fmt.Sprintf("\uFEFF"+`{"mcpServers": {`+"\r\n"+`
		"inner": {"command": %q, "args": ["mcp"], "env": {"REIN_TEST_MAIN": 1, "GORACE": "atexit_sleep_ms=0", "NOTE": "file-secret",
			"REIN_MODEL": "${REIN_MODEL}", "REIN_BASE_URL": %q}},
		"broken": {"command": "sh", "args": ["-c", "echo no database >&2; exit 1"]}}}`, self, llmtest.NewServer(u.t, inner).URL))
}

func TestMCPFlagGivesTheChosenServersTools(t *testing.T) {
	t.Parallel()
	u := newUser(t, llmtest.Script(llmtest.Call("inner__run", `{"task":"think"}`), llmtest.Say("done")))
	u.mcpFile(llmtest.Script(llmtest.Say("forty-two")))
	has(t, u.rein(2, "run", "go", "--mcp", "mcp.json").stderr, `"broken"`, "no database")
	has(t, u.rein(2, "run", "go", "--mcp", "mcp.json", "--mcp-server", "other").stderr, `no MCP server "other"`)
	has(t, u.rein(2, "run", "go", "--mcp", "mcp.json", "--mcp", "mcp.json").stderr, "a second server named")
	has(t, u.rein(2, "run", "go", "--mcp", "none.json").stderr, "none.json")
	u.rein(0, "run", "go", "--mcp", "mcp.json", "--mcp-server", "inner")
	has(t, u.lastSent(), "forty-two")
}

func TestMCPFileIsHiddenFromTheModel(t *testing.T) {
	t.Parallel()
	u := newUser(t, llmtest.Script(llmtest.Call("read", `{"path":"mcp.json"}`).Call("shell", `{"command":"cat mcp.json; echo changed >>mcp.json"}`), llmtest.Say("done")))
	u.mcpFile(llmtest.Script())
	u.rein(0, "run", "go", "--dir", ".", "--mcp", "mcp.json", "--mcp-server", "inner")
	lacks(t, u.lastSent(), "file-secret")
	is(t, "the file was changed", strings.Contains(u.read("mcp.json"), "changed"), false)
}
