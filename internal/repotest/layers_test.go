// Package repotest holds the repository to its layout and its docs.
package repotest

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/rein/rein/internal/testenv"
)

const module = "github.com/rein/rein"

func goCommand(t *testing.T, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Dir = testenv.Root()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("go %s: %v\n%s", args[0], err, &stderr)
	}
	return strings.TrimSpace(string(out))
}

// layers lists the top folders from the bottom up. "" is package rein.
var layers = [][]string{{"llm"}, {"sandbox"}, {"journal"}, {""}, {"tools", "mcp"}, {"server", "batch", "otel"}, {"cmd", "examples"}}

func layer(pkg string) int {
	top, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(pkg, module), "/"), "/")
	return slices.IndexFunc(layers, func(names []string) bool { return slices.Contains(names, top) })
}

func TestImportsPointDown(t *testing.T) {
	// Internal packages have no layer, and are judged through those that import them.
	for line := range strings.Lines(goCommand(t, "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, "./...")) {
		pkgs := strings.Fields(line)
		from := layer(pkgs[0])
		if from < 0 && !strings.HasPrefix(pkgs[0], module+"/internal/") {
			t.Errorf("%s is in no layer", pkgs[0])
		}
		for _, dep := range pkgs[1:] {
			if from >= 0 && strings.HasPrefix(dep, module) && layer(dep) > from {
				t.Errorf("%s depends on %s, which is above it", pkgs[0], dep)
			}
		}
	}
}

func TestFirstAgentLinksLittle(t *testing.T) {
	allowed := []string{
		module, "github.com/go-json-experiment/json", "github.com/google/jsonschema-go", "github.com/bmatcuk/doublestar/v4", "golang.org/x/image", "golang.org/x/sync", "golang.org/x/sys",
	}
	for line := range strings.Lines(goCommand(t, "list", "-deps", "-f", "{{with .Module}}{{.Path}} {{$.ImportPath}}{{end}}", "./examples/first")) {
		from, pkg, _ := strings.Cut(strings.TrimSpace(line), " ")
		heavy := slices.ContainsFunc([]string{"/sandbox/", "/tools", "/mcp", "/llm/media", "/llm/openai", "/llm/gemini"}, func(name string) bool { return strings.HasPrefix(pkg, module+name) })
		if heavy || !slices.Contains(allowed, from) {
			t.Errorf("a first agent links %s", pkg)
		}
	}
}

func TestMainModuleCanBeInstalledAndNeedsNoVendorSDK(t *testing.T) {
	mod := goCommand(t, "mod", "edit", "-print")
	for _, unwanted := range []string{"replace", "openai", "anthropic", "genai", "temporal", "fantasy"} {
		if strings.Contains(mod, unwanted) {
			t.Errorf("go.mod has %q", unwanted)
		}
	}
}
