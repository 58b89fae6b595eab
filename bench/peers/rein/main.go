// The driver for Rein. With -store it keeps every session in the file store.
// Its default HTTP client keeps enough idle connections.
package main

import (
	"context"
	"flag"

	"github.com/rein/rein"
	"github.com/rein/rein/journal"
	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/openai"

	"bench/driver"
)

var store = flag.String("store", "", "folder for the journals; by default there are none")

func main() { driver.Main(build) }

func build(_ context.Context, c driver.Config) (driver.Run, error) {
	agent := &rein.Agent{
		Model:        openai.Chat(c.Model, &llm.Options{BaseURL: c.URL, APIKey: driver.APIKey}),
		Instructions: driver.System,
		Tools:        []rein.Toolset{newTool("lookup", driver.Lookup)},
		Limits:       rein.Limits{Turns: driver.MaxTurns},
	}
	for _, name := range driver.IdleTools {
		agent.Tools = append(agent.Tools, newTool(name, driver.Idle))
	}
	var opts rein.Options
	if *store != "" {
		opts.Store = journal.NewDir(*store)
	}

	return func(ctx context.Context, onText func(string)) error {
		for ev, err := range agent.Stream(ctx, driver.Prompt, &opts) {
			if err != nil {
				return err
			}
			if text, ok := ev.(*rein.Text); ok {
				onText(text.Delta)
			}
		}
		return nil
	}, nil
}

func newTool[In any](name string, fn func(context.Context, In) (string, error)) *rein.Tool {
	tool := rein.Func(name, driver.Description, fn)
	tool.Effect = rein.ReadOnly
	return tool
}
