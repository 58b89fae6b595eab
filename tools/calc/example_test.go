package calc_test

import (
	"context"
	"fmt"
	"log"

	"github.com/rein/rein"
	"github.com/rein/rein/llm/llmtest"
	"github.com/rein/rein/tools/calc"
)

func ExampleToolset() {
	agent := &rein.Agent{
		Model: llmtest.Script(llmtest.Call("calc", `{"expression":"2^64 + 1"}`), llmtest.Say("Done.")),
		Tools: []rein.Toolset{calc.Toolset{}},
		OnEvent: func(ev rein.Event) {
			if end, ok := ev.(*rein.ToolEnd); ok {
				fmt.Println(end.Text)
			}
		},
	}
	if _, err := agent.Run(context.Background(), "What comes after 2 to the 64th?", nil); err != nil {
		log.Fatal(err)
	}
	// Output: 18446744073709551617
}
