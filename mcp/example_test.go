package mcp_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/rein/rein"
	"github.com/rein/rein/llm/llmtest"
	"github.com/rein/rein/mcp"
)

func ExampleToolset() {
	project := sdk.NewServer(&sdk.Implementation{Name: "project", Version: "1.0.0"}, nil)
	sdk.AddTool(project, &sdk.Tool{Name: "owner", Description: "Who owns the project."},
		func(context.Context, *sdk.CallToolRequest, struct{}) (*sdk.CallToolResult, any, error) {
			return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: "Ada"}}}, nil, nil
		})
	agent := &rein.Agent{
		Model: llmtest.Script(llmtest.Call("project__owner", `{}`), llmtest.Say("Ada does.")),
		// A server elsewhere has a Command or a URL in place of InProcess.
		Tools: []rein.Toolset{mcp.Toolset{Servers: map[string]mcp.Server{"project": {InProcess: project}}}},
		OnEvent: func(ev rein.Event) {
			if end, ok := ev.(*rein.ToolEnd); ok {
				fmt.Println(end.Text)
			}
		},
	}
	if _, err := agent.Run(context.Background(), "Who owns the project?", nil); err != nil {
		log.Fatal(err)
	}
	// Output: Ada
}

func ExampleServe() {
	ctx := context.Background()
	agent := &rein.Agent{Model: llmtest.Script(llmtest.Say("Oslo."))}
	ours, theirs := sdk.NewInMemoryTransports() // the default is stdin and stdout
	served := make(chan error)
	go func() { served <- mcp.Serve(ctx, agent, &mcp.ServeOptions{Transport: ours}) }()

	client, err := sdk.NewClient(&sdk.Implementation{Name: "client", Version: "1.0.0"}, nil).Connect(ctx, theirs, nil)
	if err != nil {
		log.Fatal(err)
	}
	res, err := client.CallTool(ctx, &sdk.CallToolParams{Name: "run", Arguments: map[string]any{"task": "What is the capital of Norway?"}})
	if err := errors.Join(err, client.Close(), <-served); err != nil {
		log.Fatal(err)
	}
	fmt.Println(res.StructuredContent.(map[string]any)["text"])
	// Output: Oslo.
}
