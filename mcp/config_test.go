package mcp_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/rein/rein/mcp"
)

func save(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "mcp.json")
	is(t, "error", os.WriteFile(path, []byte(text), 0o600), nil)
	return path
}

const flatConfig = `{
  "theme": "dark", // another program's
  "mcpServers": {
    "files": {"command": "npx", "args": ["café", 8080, "$HOME"], "env": {"DEBUG": true, "DIR": "${NO_SUCH_VAR:-/tmp}"}, "trusted": true},
    /* remote ones */
    "web": {"url": "https://example.com/mcp?ref=${env:REF}", "headers": {"Authorization": "Bearer ${TOKEN}"}, "disabledTools": ["drop"]},
    "old": {"type": "sse", "url": "https://example.com/sse", "startTimeoutSeconds": 1.5,},
    "off": {"disabled": true, "command": "${NO_SUCH_VAR}"},
  }
} // the end`

const nestedConfig = `{"mcpServers": {
  "files": {"type": "stdio", "trusted": true, "config": {"command": "npx", "args": ["café", "8080", "$HOME"], "env": {"DEBUG": "true", "DIR": "/tmp"}}},
  "web": {"type": "url", "config": {"url": "https://example.com/mcp?ref=${REF}", "headers": {"Authorization": "Bearer ${TOKEN}"}, "excludeTools": ["drop"]}},
  "old": {"type": "SSE", "config": {"url": "https://example.com/sse", "startTimeoutSeconds": 1.5}}
}}`

func TestConfigLoadsAsPeopleSaveIt(t *testing.T) {
	t.Setenv("REF", "abc")
	t.Setenv("TOKEN", `a"b${REF}`)
	want := map[string]mcp.Server{
		"files": {Command: "npx", Args: []string{"café", "8080", "$HOME"}, Env: map[string]string{"DEBUG": "true", "DIR": "/tmp"}, Trusted: true},
		"web":   {URL: "https://example.com/mcp?ref=abc", Headers: map[string]string{"Authorization": `Bearer a"b${REF}`}, Exclude: []string{"drop"}},
		"old":   {URL: "https://example.com/sse", SSE: true, StartTimeout: 1500 * time.Millisecond},
	}
	for name, text := range map[string]string{
		"flat":         flatConfig,
		"nested":       nestedConfig,
		"BOM and CRLF": "\uFEFF" + strings.ReplaceAll(flatConfig, "\n", "\r\n"),
		"UTF-16":       must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(flatConfig)),
		"other case":   strings.NewReplacer("mcpServers", "mcp_servers", "command", "Command", `"url"`, `"URL"`).Replace(flatConfig),
		"servers":      strings.Replace(flatConfig, "mcpServers", "servers", 1),
	} {
		if diff := cmp.Diff(want, must(mcp.Load(save(t, text))).Servers); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestOnlyNamedServersNeedTheirVariables(t *testing.T) {
	is(t, "servers", len(must(mcp.Load(save(t, flatConfig), "old")).Servers), 1)
	_, err := mcp.Load(save(t, flatConfig), "off")
	has(t, fmt.Sprint(err), `server "off"`, "NO_SUCH_VAR is not set")
}

func TestBadConfigNamesTheCause(t *testing.T) {
	for text, want := range map[string]string{
		``:                           "not JSON",
		"{\n\"mcpServers\": {\"a\"}": "line 2",
		`[]`:                         "write an object",
		`{"a": {"command": "x"}}`:    "no servers",
		`{"mcpServers": {"a": {}}}`:  `server "a": it needs either a command or a URL`,
		`{"mcpServers": {"a": {"command": "x", "args": "y"}}}`:            `"args" has the wrong type: write a list`,
		`{"mcpServers": {"a": {"command": ["x"]}}}`:                       `"command" has the wrong type: write one string`,
		`{"mcpServers": {"a": {"url": "example.com/mcp"}}}`:               "https://host/path",
		`{"mcpServers": {"a": {"url": "https://h", "type": "ws"}}}`:       `type "ws" is not supported`,
		`{"mcpServers": {"a": {"command": "${input:api-key}"}}}`:          "input:api-key is not set",
		`{"mcpServers": {"a": {"command": "x"}, "a": {"command": "y"}}}`:  `duplicate object member name "a"`,
		`{"mcpServers": {"a": {"command": "x", "env": {"K": {"v": 1}}}}}`: `"env/K" has the wrong type`,
		strings.Repeat("[", 5_000_000):                                    "over 100,000",
	} {
		_, err := mcp.Load(save(t, text))
		has(t, fmt.Sprint(err), "mcp.json", want)
	}
}

func FuzzLoad(f *testing.F) {
	f.Add(flatConfig)
	f.Add(nestedConfig)
	f.Setenv("REF", "abc")
	f.Setenv("TOKEN", "t")
	f.Fuzz(func(t *testing.T, text string) {
		tools, _ := mcp.Load(save(t, text))
		for name, server := range tools.Servers {
			is(t, name+" has one way to be reached", (server.Command == "") != (server.URL == ""), true)
		}
	})
}
