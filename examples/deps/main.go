// Deps comments on the dependencies in a package.json. The analyser is an MCP
// server inside the program, so other MCP clients could be given it too.
//
//	go run ./examples/deps web/package.json
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/rein/rein"
	"github.com/rein/rein/llm/providers"
	"github.com/rein/rein/mcp"
)

type analysis struct {
	Runtime     map[string]string `json:"runtime,omitempty"`
	Development map[string]string `json:"development,omitempty"`
	NotPinned   []string          `json:"not_pinned,omitempty"`
	ListedTwice []string          `json:"listed_twice,omitempty"`
}

var exactVersion = regexp.MustCompile(`^\d+\.\d+\.\d+([-+]\S+)?$`)

func analyse(path string) (a analysis, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return a, err
	}
	var manifest struct{ Dependencies, DevDependencies map[string]string }
	if err := json.Unmarshal([]byte(strings.TrimPrefix(string(data), "\ufeff")), &manifest); err != nil {
		return a, fmt.Errorf("%s: %w", path, err)
	}
	a.Runtime, a.Development = manifest.Dependencies, manifest.DevDependencies
	all := map[string]string{}
	maps.Copy(all, a.Development)
	maps.Copy(all, a.Runtime)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if !exactVersion.MatchString(all[name]) {
			a.NotPinned = append(a.NotPinned, name)
		}
		if a.Runtime[name] != "" && a.Development[name] != "" {
			a.ListedTwice = append(a.ListedTwice, name)
		}
	}
	return a, nil
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: deps PACKAGE.JSON")
	}
	model, err := providers.New(cmp.Or(os.Getenv("REIN_MODEL"), providers.Default()), nil)
	if err != nil {
		log.Fatal("set a vendor's API key or REIN_MODEL: ", err)
	}
	server := sdk.NewServer(&sdk.Implementation{Name: "project", Version: "1.0.0"}, nil)
	sdk.AddTool(server, &sdk.Tool{Name: "analyse_dependencies", Description: "Lists the project's dependencies, and those that need care."},
		func(context.Context, *sdk.CallToolRequest, struct{}) (*sdk.CallToolResult, analysis, error) {
			a, err := analyse(os.Args[1])
			return nil, a, err
		})
	agent := &rein.Agent{Model: model, Tools: []rein.Toolset{mcp.Toolset{Servers: map[string]mcp.Server{"project": {InProcess: server}}}}}
	res, err := agent.Run(context.Background(), "What should change in this project's dependencies?", nil)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(res.Text)
}
