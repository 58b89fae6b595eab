// Supabase answers questions about a project through Supabase's MCP server, in its
// read-only mode. It needs SUPABASE_PROJECT_REF and SUPABASE_ACCESS_TOKEN.
//
//	go run ./examples/supabase "How many users signed up this week?"
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"net/url"
	"os"
	"strings"

	"github.com/rein/rein"
	"github.com/rein/rein/llm/providers"
	"github.com/rein/rein/mcp"
)

func main() {
	project, token := os.Getenv("SUPABASE_PROJECT_REF"), os.Getenv("SUPABASE_ACCESS_TOKEN")
	if project == "" || token == "" {
		log.Fatal("set SUPABASE_PROJECT_REF and SUPABASE_ACCESS_TOKEN")
	}
	model, err := providers.New(cmp.Or(os.Getenv("REIN_MODEL"), providers.Default()), nil)
	if err != nil {
		log.Fatal("set a vendor's API key or REIN_MODEL: ", err)
	}
	supabase := mcp.Server{
		URL:     cmp.Or(os.Getenv("SUPABASE_MCP_URL"), "https://mcp.supabase.com/mcp") + "?read_only=true&project_ref=" + url.QueryEscape(project),
		Headers: map[string]string{"Authorization": "Bearer " + token},
		Include: []string{"list_tables", "execute_sql"},
	}
	agent := &rein.Agent{Model: model, Tools: []rein.Toolset{mcp.Toolset{Servers: map[string]mcp.Server{"supabase": supabase}}}}
	res, err := agent.Run(context.Background(), cmp.Or(strings.Join(os.Args[1:], " "), "Describe the tables of this project."), nil)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(res.Text)
}
