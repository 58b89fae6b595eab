package mcp_test

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/rein/rein/mcp"
)

func TestEveryPageOfEveryServerIsOfferedInTheSameOrder(t *testing.T) {
	t.Parallel()
	tools := mcp.Toolset{Servers: map[string]mcp.Server{}, MaxTools: -1}
	var names []string
	for i := range 15 { // three pages
		names = append(names, fmt.Sprint("tool", i))
	}
	for i := range 5 {
		tools.Servers[fmt.Sprint("server", i)] = mcp.Server{InProcess: newServer(names...)}
	}
	first := play(t, tools).requests[0].Tools
	is(t, "tools", len(first), 5*15)
	for range 5 {
		is(t, "the tools of another session", string(must(json.Marshal(play(t, tools).requests[0].Tools))), string(must(json.Marshal(first))))
	}
}
