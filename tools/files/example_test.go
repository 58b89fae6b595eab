package files_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/rein/rein"
	"github.com/rein/rein/llm/llmtest"
	"github.com/rein/rein/sandbox/local"
	"github.com/rein/rein/tools/files"
)

func ExampleToolset() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()

	agent := &rein.Agent{
		Model: llmtest.Script(
			llmtest.Call("write", `{"path":"todo.txt","content":"buy mlik"}`),
			llmtest.Call("edit", `{"path":"todo.txt","old":"mlik","new":"milk"}`),
			llmtest.Say("Done."),
		),
		Sandbox: &local.Provider{Dir: dir},
		Tools:   []rein.Toolset{files.Toolset{}},
		Policy:  rein.Policy{Allow: []string{"write(*.txt)", "edit(*.txt)"}},
	}
	if _, err := agent.Run(context.Background(), "Start a shopping list.", nil); err != nil {
		log.Fatal(err)
	}
	list, err := os.ReadFile(filepath.Join(dir, "todo.txt"))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s\n", list)
	// Output: buy milk
}
