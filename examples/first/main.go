// First is an agent with one typed tool. It needs ANTHROPIC_API_KEY.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/rein/rein"
	"github.com/rein/rein/llm/anthropic"
)

type place struct {
	City string `json:"city" jsonschema:"city name"`
}

func main() {
	weather := rein.Func("weather", "Current weather in a city.", func(_ context.Context, p place) (string, error) {
		return "4 °C and raining in " + p.City, nil
	})
	agent := &rein.Agent{Model: anthropic.New("claude-sonnet-5-5", nil), Tools: []rein.Toolset{weather}}
	res, err := agent.Run(context.Background(), "Do I need a coat in Oslo?", nil)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(res.Text)
}
