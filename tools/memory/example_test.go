package memory_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/rein/rein"
	"github.com/rein/rein/llm/llmtest"
	"github.com/rein/rein/tools/memory"
)

func ExampleToolset() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()

	store := memory.Dir(dir)
	agent := &rein.Agent{
		Model: llmtest.Script(
			llmtest.Call("memory_write", `{"name":"currency","description":"For prices","type":"user","content":"Wants euros."}`),
			llmtest.Say("Noted."),
		),
		Tools: []rein.Toolset{memory.Toolset{Store: store}},
	}
	if _, err := agent.Run(context.Background(), "Remember that I want euros.", &rein.Options{Owner: "ada"}); err != nil {
		log.Fatal(err)
	}
	memories, err := store.List(context.Background(), "ada")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(memories[0].Name+":", memories[0].Content)
	// Output: currency: Wants euros.
}
