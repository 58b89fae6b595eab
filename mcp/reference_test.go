package mcp_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/rein/rein"
	"github.com/rein/rein/internal/testenv"
	"github.com/rein/rein/llm/llmtest"
	"github.com/rein/rein/mcp"
)

// offline runs a command where the only network is its own loopback, since the
// reference programs listen on every interface. It returns the output.
func offline(t *testing.T, env string, command ...string) string {
	t.Helper()
	unshare := []string{testenv.Program(t, "unshare"), "--net", "sh", "-c", `"$0" link set lo up && exec "$@"`, testenv.Program(t, "ip")}
	if out, err := exec.Command(unshare[0], append(unshare[1:], "true")...).CombinedOutput(); err != nil {
		testenv.Missing(t, "this test needs a network namespace: %v: %s", err, out)
	}
	cmd := exec.CommandContext(t.Context(), unshare[0], append(unshare[1:], command...)...)
	cmd.Env = append(os.Environ(), env)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return string(out)
}

func acceptDefaults(context.Context, *sdk.ElicitParams) (*sdk.ElicitResult, error) {
	return &sdk.ElicitResult{Action: "accept"}, nil
}

func TestEverythingServerOnEveryTransport(t *testing.T) {
	t.Parallel()
	program := testenv.Program(t, "mcp-server-everything")
	if os.Getenv("OFFLINE") == "" {
		has(t, offline(t, "OFFLINE=1", must(os.Executable()), "-test.v", "-test.timeout=2m", "-test.run=^"+t.Name()+"$"), "--- PASS: "+t.Name()+"/sse")
		return
	}
	for mode, address := range map[string]string{"stdio": "", "streamableHttp": "127.0.0.1:3001/mcp", "sse": "127.0.0.1:3002/sse"} {
		t.Run(mode, func(t *testing.T) {
			server := mcp.Server{Command: program, Args: []string{mode}}
			if address != "" {
				server = mcp.Server{URL: "http://" + address, SSE: mode == "sse"}
				startListener(t, address[:strings.Index(address, "/")], program, mode)
			}
			server.Elicit = func(context.Context, *sdk.ElicitParams) (*sdk.ElicitResult, error) {
				return &sdk.ElicitResult{Action: "accept", Content: map[string]any{"name": "Ada"}}, nil
			}
			r := play(t, one(server),
				llmtest.Call("s__echo", `{"message":"héllo"}`),
				llmtest.Call("s__get-sum", `{"a":2,"b":3}`),
				call("s__get-tiny-image"),
				llmtest.Call("s__trigger-long-running-operation", `{"duration":0.6,"steps":3}`),
				llmtest.Call("s__get-structured-content", `{"location":"Chicago"}`),
				call("s__get-resource-links"),
				call("s__list_resources"),
				llmtest.Call("s__read_resource", `{"uri":"demo://resource/dynamic/blob/1"}`),
				call("s__trigger-elicitation-request"))
			for i, want := range []string{"Echo: héllo", "is 5", "image", "completed", "temperature", "Resource demo://", "Template demo://", "base64 blob", "Ada"} {
				r.want(t, i, rein.CallOK, want)
			}
			is(t, "images", len(r.ends[2].Media), 1)
			has(t, r.progress, "1/3")
			has(t, r.requests[0].Instructions, "Everything Server")
			if mode == "sse" {
				play(t, one(mcp.Server{URL: server.URL}), llmtest.Call("s__echo", `{"message":"found"}`)).want(t, 0, rein.CallOK, "found")
			}
		})
	}
}

func startListener(t *testing.T, address string, command ...string) {
	cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
	cmd.Env = append(os.Environ(), "PORT="+address[strings.Index(address, ":")+1:])
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })
	for range 1200 {
		if conn, err := net.Dial("tcp", address); err == nil {
			_ = conn.Close()
			return
		}
		time.Sleep(50 * time.Millisecond)
	}
	t.Fatalf("nothing listens at %s", address)
}

func TestFilesystemServerFromAConfigFile(t *testing.T) {
	t.Parallel()
	dir := must(filepath.EvalSymlinks(t.TempDir()))
	config := fmt.Sprintf(`{"mcpServers":{"fs":{"command":%q,"args":[%q]}}}`, testenv.Program(t, "mcp-server-filesystem"), dir)
	note := filepath.Join(dir, "note.txt")
	r := play(t, must(mcp.Load(save(t, config))),
		llmtest.Call("fs__write_file", fmt.Sprintf(`{"path":%q,"content":"café"}`, note)),
		llmtest.Call("fs__read_text_file", fmt.Sprintf(`{"path":%q}`, note)),
		llmtest.Call("fs__read_text_file", fmt.Sprintf(`{"path":%q}`, save(t, "outside"))))
	is(t, "file", string(must(os.ReadFile(note))), "café")
	is(t, "text", r.ends[1].Text, "café")
	r.want(t, 2, rein.CallFailed, "Access denied")
}

// Not parallel: one scenario times a reconnection.
func TestConformanceSuite(t *testing.T) {
	program := testenv.Program(t, "conformance")
	for _, scenario := range []string{"initialize", "tools_call", "elicitation-sep1034-client-defaults", "sse-retry"} {
		t.Run(scenario, func(t *testing.T) {
			out := offline(t, "GORACE=atexit_sleep_ms=0", program, "client", "--command", must(os.Executable()), "--scenario", scenario)
			has(t, out, " 0 failed", "OVERALL: PASSED")
			lacks(t, out, "Passed: 0/")
			t.Log(out[max(0, strings.LastIndex(out, "Passed:")):])
		})
	}
}

// conform is the client that the suite runs: an agent that calls the scenario's tool.
func conform(scenario, url string) (status int) {
	turns := map[string][]llmtest.Turn{
		"tools_call":                          {llmtest.Call("s__add_numbers", `{"a":2,"b":3}`)},
		"elicitation-sep1034-client-defaults": {call("s__test_client_elicitation_defaults")},
		"sse-retry":                           {call("s__test_reconnection")},
	}[scenario]
	agent := &rein.Agent{
		Model: llmtest.Script(append(turns, llmtest.Say("done"))...),
		Tools: []rein.Toolset{one(mcp.Server{URL: url, Elicit: acceptDefaults})},
	}
	for ev, err := range agent.Stream(context.Background(), "go", nil) {
		if end, ok := ev.(*rein.ToolEnd); err != nil || ok && end.Outcome != rein.CallOK {
			fmt.Fprintln(os.Stderr, ev, err)
			status = 1
		}
	}
	return status
}
