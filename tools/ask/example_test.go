package ask_test

import (
	"context"
	"fmt"
	"log"

	"github.com/rein/rein"
	"github.com/rein/rein/llm/llmtest"
	"github.com/rein/rein/tools/ask"
)

func ExampleToolset() {
	agent := &rein.Agent{
		Model: llmtest.Script(llmtest.Call("ask", `{"question":"Which seat?","kind":"choice","choices":["window","aisle"]}`), llmtest.Say("Booked.")),
		Tools: []rein.Toolset{ask.Toolset{}},
		Approver: func(_ context.Context, q *rein.Question) (rein.Decision, error) {
			fmt.Println(q.Prompt, q.Choices)
			return rein.Decision{Answer: "aisle"}, nil
		},
	}
	if _, err := agent.Run(context.Background(), "Book my flight.", nil); err != nil {
		log.Fatal(err)
	}
	// Output: Which seat? [window aisle]
}
