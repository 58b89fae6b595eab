package batch_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/rein/rein"
	"github.com/rein/rein/batch"
	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/llmtest"
)

func ExampleBatch() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()

	tasks := filepath.Join(dir, "tasks.csv")
	if err := os.WriteFile(tasks, []byte("id,prompt,expected\nno,Capital of Norway?,Oslo\nse,Capital of Sweden?,Stockholm\n"), 0o600); err != nil {
		log.Fatal(err)
	}
	stubborn := llmtest.Func(func(*llm.Request) llmtest.Turn { return llmtest.Say("Oslo") })
	b := &batch.Batch{Tasks: batch.ReadFile(tasks), Agent: &rein.Agent{Model: stubborn}, Dir: filepath.Join(dir, "out")}
	summary, err := b.Run(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("score:", summary.Models[0].Score)
	for result, err := range batch.ReadResults(b.Dir) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(result.ID, result.Outcome)
	}
	// Unordered output:
	// score: 0.5
	// no passed
	// se failed
}
