package llm_test

import (
	"context"
	"fmt"
	"log"

	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/llmtest"
)

// A model can be used without an agent.
func ExampleModel() {
	var model llm.Model = llmtest.Script(llmtest.Say("Hello there."))
	req := &llm.Request{Messages: []llm.Message{llm.NewMessage(llm.User, "Hi")}}
	for chunk, err := range model.Stream(context.Background(), req) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Print(chunk.Text)
		if chunk.Reply != nil {
			fmt.Println("\nstop:", chunk.Reply.Stop)
		}
	}
	// Output:
	// Hello there.
	// stop: end
}

func ExampleFallback() {
	busy := llmtest.Script(llmtest.Turn{Err: &llm.Error{Kind: llm.ErrOverloaded, Transient: true}})
	model := llm.Fallback(busy, llmtest.Script(llmtest.Say("The spare answers.")))
	req := &llm.Request{Messages: []llm.Message{llm.NewMessage(llm.User, "Hi")}}
	for chunk, err := range model.Stream(context.Background(), req) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Print(chunk.Text)
	}
	// Output: The spare answers.
}
