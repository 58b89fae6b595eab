// Files reads, writes and searches the files of a folder, and prints a diff of
// each change. No path or link leads the agent out of the folder.
//
//	go run ./examples/files notes "Fix the spelling in todo.txt."
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"

	"github.com/rein/rein"
	"github.com/rein/rein/llm/providers"
	"github.com/rein/rein/sandbox/local"
	"github.com/rein/rein/tools/files"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: files FOLDER TASK")
	}
	model, err := providers.New(cmp.Or(os.Getenv("REIN_MODEL"), providers.Default()), nil)
	if err != nil {
		log.Fatal("set a vendor's API key or REIN_MODEL: ", err)
	}
	agent := &rein.Agent{
		Model:   model,
		Sandbox: &local.Provider{Dir: os.Args[1]},
		Tools:   []rein.Toolset{files.Toolset{}},
		Policy:  rein.Policy{Allow: []string{"write", "edit"}, Deny: []string{"read(*.env)", "write(*.env)"}},
		OnEvent: func(ev rein.Event) {
			if end, ok := ev.(*rein.ToolEnd); ok {
				fmt.Print(end.Display)
			}
		},
	}
	res, err := agent.Run(context.Background(), os.Args[2], nil)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(res.Text)
}
