package shell_test

import (
	"context"
	"fmt"
	"log"

	"github.com/rein/rein"
	"github.com/rein/rein/llm/llmtest"
	"github.com/rein/rein/sandbox/local"
	"github.com/rein/rein/tools/shell"
)

func ExampleToolset() {
	agent := &rein.Agent{
		Model: llmtest.Script(
			llmtest.Call("shell", `{"command":"printf hello"}`),
			llmtest.Call("shell", `{"command":"printf hello && git push"}`),
			llmtest.Say("I may not push."),
		),
		Sandbox: &local.Provider{},
		Tools:   []rein.Toolset{shell.Toolset{}},
		Policy:  rein.Policy{Allow: []string{"shell(printf *)"}, Deny: []string{"shell(git push*)"}},
		OnEvent: func(ev rein.Event) {
			if end, ok := ev.(*rein.ToolEnd); ok {
				fmt.Println(end.Outcome)
			}
		},
	}
	if _, err := agent.Run(context.Background(), "Say hello, and push.", nil); err != nil {
		log.Fatal(err)
	}
	// Output:
	// ok
	// denied
}
