// Research is a coordinator that delegates to a research bot and a programmer,
// and logs what each of them does. Searching needs BRAVE_API_KEY.
//
//	go run ./examples/research "How fast has solar power grown since 2020?"
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"
	"strings"

	"github.com/rein/rein"
	"github.com/rein/rein/llm/providers"
	"github.com/rein/rein/sandbox/local"
	"github.com/rein/rein/tools/shell"
	"github.com/rein/rein/tools/web"
)

func main() {
	model, err := providers.New(cmp.Or(os.Getenv("REIN_MODEL"), providers.Default()), nil)
	if err != nil {
		log.Fatal("set a vendor's API key or REIN_MODEL: ", err)
	}
	researcher := &rein.Agent{
		Name:         "researcher",
		Description:  "Answers one question from the web, with sources. Ask several at once.",
		Instructions: "Search before you answer. Reply with the facts, and the URL of each.",
		Model:        model,
		Tools:        []rein.Toolset{web.Toolset{}},
		Limits:       rein.Limits{Turns: 10},
	}
	programmer := &rein.Agent{
		Name:         "programmer",
		Description:  "Computes a result by running code. Give it all the figures that it needs.",
		Instructions: "Report only what your code printed.",
		Model:        model,
		Tools:        []rein.Toolset{shell.Toolset{}},
	}
	coordinator := &rein.Agent{
		Name:         "coordinator",
		Instructions: "Split the task, delegate each part, and write a short report that cites its sources.",
		Model:        model,
		Tools:        []rein.Toolset{researcher.AsTool(), programmer.AsTool()},
		Sandbox:      &local.Provider{},                      // the programmer works in it
		Limits:       rein.Limits{Tokens: 1_000_000},         // for all three together
		Policy:       rein.Policy{Deny: []string{"network"}}, // for commands, which would otherwise pause to ask
		Logger:       slog.Default(),
	}
	task := cmp.Or(strings.Join(os.Args[1:], " "), "Which grew faster over the last ten years, the population of Norway or that of Sweden?")
	res, err := coordinator.Run(context.Background(), task, nil)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(res.Text)
}
