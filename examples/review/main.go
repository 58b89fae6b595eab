// Review reads the code in a folder, which it can't change, and gives its findings
// as a Go value. It exits with status 1 if any is an error.
//
//	go run ./examples/review examples/sql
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

type finding struct {
	File     string `json:"file"`
	Line     int    `json:"line" min:"1"`
	Severity string `json:"severity" enum:"error,warning,note"`
	Problem  string `json:"problem" jsonschema:"what goes wrong, and how to mend it"`
}

type report struct {
	Summary  string    `json:"summary"`
	Findings []finding `json:"findings"`
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: review FOLDER")
	}
	model, err := providers.New(cmp.Or(os.Getenv("REIN_MODEL"), providers.Default()), nil)
	if err != nil {
		log.Fatal("set a vendor's API key or REIN_MODEL: ", err)
	}
	agent := &rein.Agent{
		Model:        model,
		Instructions: "You review code for bugs, security and speed. Report only what you have read.",
		Sandbox:      &local.Provider{Dir: os.Args[1]},
		Tools:        []rein.Toolset{files.Toolset{}},
		Policy:       rein.Policy{ReadOnly: true, Deny: []string{"read(*.env)"}},
	}
	review, _, err := rein.RunAs[report](context.Background(), agent, "Review the code in the workspace.", nil)
	if err != nil {
		log.Fatal(err)
	}
	status := 0
	for _, f := range review.Findings {
		fmt.Printf("%s:%d: %s: %s\n", f.File, f.Line, f.Severity, f.Problem)
		if f.Severity == "error" {
			status = 1
		}
	}
	fmt.Println(review.Summary)
	os.Exit(status)
}
