package mcp

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/tailscale/hujson"

	"github.com/rein/rein/internal/textfile"
)

// Load reads the servers under "mcpServers" in a JSON file, which may have
// comments and trailing commas. With names it takes only those servers, and
// otherwise all that are not disabled.
//
// In any value, ${VAR} and ${VAR:-default} come from the environment. A variable
// that a chosen server needs and that is not set is an error.
func Load(path string, names ...string) (Toolset, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return Toolset{}, err
	}
	servers, err := parse(text, names)
	if err != nil {
		return Toolset{}, fmt.Errorf("%s: %w", path, err)
	}
	return Toolset{Servers: servers}, nil
}

// An entry is a server as the MCP clients in common use write it. Other keys are theirs.
type entry struct {
	Type, Transport         string
	Command, Cwd            value
	Args                    []value
	Env, Headers            map[string]value
	URL, HTTPURL, ServerURL value
	Disabled, Trusted       bool
	Enabled                 *bool
	IncludeTools            []string
	ExcludeTools            []string
	DisabledTools           []string
	StartTimeoutSeconds     float64
	CallTimeoutSeconds      float64
	// Config holds more of the same, in the nested shape.
	Config jsontext.Value
}

// A value is text that may be written as a number or a boolean, as ports and flags often are.
type value string

func (v *value) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	if kind := dec.PeekKind(); kind == '{' || kind == '[' {
		return errors.New("write one string here")
	}
	token, err := dec.ReadToken()
	if err == nil && token.Kind() != 'n' {
		*v = value(token.String())
	}
	return err
}

func decode(data []byte, into any) error {
	err := json.Unmarshal(data, into, json.MatchCaseInsensitiveNames(true))
	if wrong, ok := errors.AsType[*json.SemanticError](err); ok {
		return fmt.Errorf("%q has the wrong type: %w", cmp.Or(strings.TrimPrefix(string(wrong.JSONPointer), "/"), "the whole"),
			cmp.Or(wrong.Err, fmt.Errorf("write %s", shape(wrong.GoType.Kind().String()))))
	}
	return err
}

func shape(kind string) string {
	return cmp.Or(map[string]string{"slice": "a list in [ ]", "bool": "true or false", "float64": "a number", "string": "a string"}[kind], "an object in { }")
}

func parse(text string, names []string) (map[string]Server, error) {
	if strings.Count(text, "[")+strings.Count(text, "{") > 100_000 { // the parser recurses
		return nil, errors.New("it has over 100,000 objects and lists: move mcpServers to a file of its own")
	}
	plain, err := hujson.Standardize([]byte(text + "\n")) // a last comment needs its line to end
	if err != nil {
		return nil, fmt.Errorf("it is not JSON: %s", strings.TrimPrefix(err.Error(), "hujson: "))
	}
	var file struct{ MCPServers, Servers map[string]jsontext.Value }
	if err := decode(plain, &file); err != nil {
		return nil, err
	}
	if file.MCPServers == nil {
		file.MCPServers = file.Servers
	}
	if file.MCPServers == nil {
		return nil, errors.New(`it has no servers: write {"mcpServers": {"NAME": {"command": "…"}}}`)
	}
	entries, err := pick(file.MCPServers, names)
	if err != nil {
		return nil, err
	}
	servers := map[string]Server{}
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		var e entry
		if err = decode(entries[name], &e); err == nil && e.Config.Kind() == '{' {
			err = decode(e.Config.Clone(), &e)
		}
		if err == nil && len(names) == 0 && (e.Disabled || e.Enabled != nil && !*e.Enabled) {
			continue
		} else if err == nil {
			servers[name], err = e.server()
		}
		if err != nil {
			return nil, fmt.Errorf("server %q: %w", name, err)
		}
	}
	return servers, nil
}

func (e *entry) server() (_ Server, err error) {
	variable := regexp.MustCompile(`\$\{(?:env:)?([A-Za-z_]\w*(?::[\w-]+)??)(:-[^}]*)?\}`)
	expand := func(v value) string {
		return variable.ReplaceAllStringFunc(string(v), func(match string) string {
			parts := variable.FindStringSubmatch(match)
			text, set := os.LookupEnv(parts[1])
			if fallback, ok := strings.CutPrefix(parts[2], ":-"); ok {
				return cmp.Or(text, fallback)
			} else if !set && err == nil {
				err = fmt.Errorf("the environment variable %s is not set: set it, or write ${%[1]s:-default}", parts[1])
			}
			return text
		})
	}
	expandAll := func(values map[string]value) (texts map[string]string) {
		if len(values) > 0 {
			texts = map[string]string{}
		}
		for _, name := range slices.Sorted(maps.Keys(values)) {
			texts[name] = expand(values[name])
		}
		return texts
	}
	seconds := func(n float64) time.Duration { return time.Duration(min(max(n, 0), 1e9) * float64(time.Second)) }
	s := Server{
		Command: strings.TrimSpace(expand(e.Command)), Dir: expand(e.Cwd), Env: expandAll(e.Env),
		URL: strings.TrimSpace(expand(cmp.Or(e.URL, e.HTTPURL, e.ServerURL))), Headers: expandAll(e.Headers),
		Trusted: e.Trusted, Include: e.IncludeTools, Exclude: slices.Concat(e.ExcludeTools, e.DisabledTools),
		StartTimeout: seconds(e.StartTimeoutSeconds), CallTimeout: seconds(e.CallTimeoutSeconds),
	}
	for _, arg := range e.Args {
		s.Args = append(s.Args, expand(arg))
	}
	switch kind := cmp.Or(e.Type, e.Transport); strings.ToLower(strings.NewReplacer("-", "", "_", "", " ", "").Replace(kind)) {
	case "", "stdio", "local", "url", "http", "streamablehttp", "remote":
	case "sse":
		s.SSE = true
	default:
		return s, fmt.Errorf("the type %q is not supported: use stdio, http or sse", kind)
	}
	return s, cmp.Or(err, s.check())
}
