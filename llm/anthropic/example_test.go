package anthropic_test

import (
	"context"
	"fmt"
	"log"

	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/anthropic"
)

// The key comes from ANTHROPIC_API_KEY.
func ExampleNew() {
	req := &llm.Request{Messages: []llm.Message{llm.NewMessage(llm.User, "Is 221 prime?")}, Settings: llm.Settings{Effort: "low"}}
	for chunk, err := range anthropic.New("claude-sonnet-5-5", nil).Stream(context.Background(), req) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Print(chunk.Reasoning, chunk.Text)
	}
}

func ExampleNew_facts() {
	info := llm.Describe(anthropic.New("claude-sonnet-5-5", nil))
	fmt.Println(info.Name, info.Accepts("application/pdf"), info.Accepts("audio/wav"))
	// Output: anthropic/claude-sonnet-5-5 true false
}
