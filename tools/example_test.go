package tools_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/rein/rein"
	"github.com/rein/rein/llm/llmtest"
	"github.com/rein/rein/sandbox/local"
	"github.com/rein/rein/tools"
)

func ExampleDefault() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()

	agent := &rein.Agent{
		Model: llmtest.Script(
			llmtest.Call("write", `{"path":"poem.txt","content":"Snow on the fjord"}`),
			llmtest.Call("finish", `{"reason":"Written.","paths":["poem.txt"]}`),
		),
		Sandbox: &local.Provider{},
		Tools:   tools.Default(),
	}
	res, err := agent.Run(context.Background(), "Write a poem.", &rein.Options{OutputDir: dir})
	if err != nil {
		log.Fatal(err)
	}
	poem, err := os.ReadFile(res.Files[0])
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s: %s\n", filepath.Base(res.Files[0]), poem)
	// Output: poem.txt: Snow on the fjord
}
