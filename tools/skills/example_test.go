package skills_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/rein/rein"
	"github.com/rein/rein/llm/llmtest"
	"github.com/rein/rein/tools/skills"
)

func ExampleToolset() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()

	skill := "---\nname: haiku\ndescription: Write a haiku.\n---\nCount five, seven and five syllables.\n"
	if err := os.WriteFile(filepath.Join(dir, "SKILL.md"), []byte(skill), 0o600); err != nil {
		log.Fatal(err)
	}
	agent := &rein.Agent{
		Model: llmtest.Script(llmtest.Call("skill", `{"name":"haiku"}`), llmtest.Say("Done.")),
		Tools: []rein.Toolset{skills.Toolset{Dirs: []string{dir}}},
		OnEvent: func(ev rein.Event) {
			if end, ok := ev.(*rein.ToolEnd); ok {
				fmt.Println(end.Text)
			}
		},
	}
	if _, err := agent.Run(context.Background(), "Write a haiku.", nil); err != nil {
		log.Fatal(err)
	}
	// Output: Count five, seven and five syllables.
}
