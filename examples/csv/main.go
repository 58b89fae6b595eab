// CSV analyses a copy of a table by following a skill, and delivers the results
// to a folder. It needs Python 3.
//
//	go run ./examples/csv -table examples/demo/sales.csv "Total the units by region."
package main

import (
	"bufio"
	"cmp"
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/rein/rein"
	"github.com/rein/rein/llm/media"
	"github.com/rein/rein/llm/providers"
	"github.com/rein/rein/sandbox/local"
	"github.com/rein/rein/tools/files"
	"github.com/rein/rein/tools/shell"
	"github.com/rein/rein/tools/skills"
)

func main() {
	table := flag.String("table", "examples/demo/sales.csv", "the file to analyse")
	skillDir := flag.String("skills", "examples/skills", "a folder of skills")
	out := flag.String("out", "out", "the folder for the results")
	flag.Parse()
	model, err := providers.New(cmp.Or(os.Getenv("REIN_MODEL"), providers.Default()), nil)
	if err != nil {
		log.Fatal("set a vendor's API key or REIN_MODEL: ", err)
	}
	answers := bufio.NewScanner(os.Stdin)
	agent := &rein.Agent{
		Model:   model,
		Sandbox: &local.Provider{},
		Tools:   []rein.Toolset{shell.Toolset{}, files.Toolset{}, skills.Toolset{Dirs: []string{*skillDir}}},
		Convert: media.Convert,
		Approver: func(_ context.Context, q *rein.Question) (rein.Decision, error) { // as for the network, to install a package
			fmt.Fprintf(os.Stderr, "Allow %s %s? [y/N] ", q.Tool, q.Args)
			return rein.Decision{Approve: answers.Scan() && strings.EqualFold(answers.Text(), "y")}, nil
		},
	}
	task := cmp.Or(strings.Join(flag.Args(), " "), "Summarise this table in summary.md.")
	res, err := agent.Run(context.Background(), task, &rein.Options{Files: []string{*table}, OutputDir: *out})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(res.Finish.Reason)
	fmt.Println(strings.Join(res.Files, "\n"))
}
