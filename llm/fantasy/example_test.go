package fantasy_test

import (
	"context"
	"fmt"
	"log"

	charm "charm.land/fantasy"

	"github.com/rein/rein"
	"github.com/rein/rein/llm/fantasy"
	"github.com/rein/rein/llm/llmtest"
)

func ExampleTool() {
	type args struct {
		Name string `json:"name"`
	}
	greet := charm.NewAgentTool("greet", "Greets a person.", func(_ context.Context, in args, _ charm.ToolCall) (charm.ToolResponse, error) {
		fmt.Println("Hello,", in.Name)
		return charm.NewTextResponse("done"), nil
	})
	agent := &rein.Agent{
		Model: llmtest.Script(llmtest.Call("greet", `{"name":"Ada"}`), llmtest.Say("I greeted her.")),
		Tools: []rein.Toolset{fantasy.Tool(greet)},
	}
	if _, err := agent.Run(context.Background(), "Greet Ada.", nil); err != nil {
		log.Fatal(err)
	}
	// Output: Hello, Ada
}
