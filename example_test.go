package rein_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/rein/rein"
	"github.com/rein/rein/journal"
	"github.com/rein/rein/llm/llmtest"
)

func ExampleAgent_Run() {
	// A real program names a vendor's model, such as anthropic.New("claude-sonnet-5-5", nil).
	agent := &rein.Agent{Model: llmtest.Script(llmtest.Say("Oslo.")), Instructions: "Answer briefly."}
	res, err := agent.Run(context.Background(), "What is the capital of Norway?", nil)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(res.Stop, res.Text)
	// Output: completed Oslo.
}

func ExampleAgent_Stream() {
	agent := &rein.Agent{Model: llmtest.Script(llmtest.Say("The Nile and the Rhine."))}
	for ev, err := range agent.Stream(context.Background(), "Name two rivers.", nil) {
		if err != nil {
			log.Fatal(err)
		}
		switch ev := ev.(type) {
		case *rein.Text:
			fmt.Print(ev.Delta)
		case *rein.End:
			fmt.Println("\nturns:", ev.Stats.Turns)
		}
	}
	// Output:
	// The Nile and the Rhine.
	// turns: 1
}

func ExampleRunAs() {
	type verdict struct {
		Stars int `json:"stars" min:"1" max:"5"`
	}
	// The first answer does not fit, so the model is told why and answers again.
	agent := &rein.Agent{Model: llmtest.Script(llmtest.Say(`{"stars":9}`), llmtest.Say(`{"stars":5}`))}
	v, res, err := rein.RunAs[verdict](context.Background(), agent, "Rate this review: superb!", nil)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(v.Stars, "stars after", res.Stats.Turns, "turns")
	// Output: 5 stars after 2 turns
}

func ExampleFunc() {
	type place struct {
		City string `json:"city" jsonschema:"city name"`
		Unit string `json:"unit" enum:"C,F" default:"C"`
	}
	weather := rein.Func("weather", "Current weather in a city.", func(_ context.Context, p place) (string, error) {
		fmt.Printf("%+v\n", p)
		return "Snow", nil
	})
	agent := &rein.Agent{
		Model: llmtest.Script(llmtest.Call("weather", `{"city":"Oslo"}`), llmtest.Say("Take a coat.")),
		Tools: []rein.Toolset{weather},
	}
	if _, err := agent.Run(context.Background(), "Do I need a coat in Oslo?", nil); err != nil {
		log.Fatal(err)
	}
	// Output: {City:Oslo Unit:C}
}

// With a store, a conversation goes on after its session was closed.
func ExampleAgent_Open() {
	ctx := context.Background()
	agent := &rein.Agent{Model: llmtest.Script(llmtest.Say("Hello, Ada."), llmtest.Say("You are Ada."))}
	opts := &rein.Options{Store: journal.NewMemory()} // journal.NewDir outlasts the process
	for _, text := range []string{"I am Ada.", "Who am I?"} {
		s, err := agent.Open(ctx, "chat", opts)
		if err != nil {
			log.Fatal(err)
		}
		res, err := s.Run(ctx, text)
		if err := errors.Join(err, s.Close()); err != nil {
			log.Fatal(err)
		}
		fmt.Println(len(res.Messages), "messages:", res.Text)
	}
	// Output:
	// 2 messages: Hello, Ada.
	// 4 messages: You are Ada.
}

// With no approver, a call that needs approval pauses the run.
func ExampleSession_Decide() {
	ctx := context.Background()
	refund := rein.Func("refund", "Refunds an order.", func(_ context.Context, in struct {
		Order int `json:"order"`
	}) (string, error) {
		fmt.Println("refunding order", in.Order)
		return "Done.", nil
	})
	agent := &rein.Agent{
		Model:  llmtest.Script(llmtest.Call("refund", `{"order":17}`), llmtest.Say("It is refunded.")),
		Tools:  []rein.Toolset{refund},
		Policy: rein.Policy{Ask: []string{"refund"}},
	}
	s, err := agent.Open(ctx, "", nil)
	if err != nil {
		log.Fatal(err)
	}
	defer s.Close()

	res, err := s.Run(ctx, "Refund order 17.")
	if !errors.Is(err, rein.Paused) {
		log.Fatal(err)
	}
	q := res.Pending[0]
	fmt.Printf("waiting: %s %s\n", q.Tool, q.Args)

	if err := s.Decide(ctx, q.ID, rein.Decision{Approve: true, By: "ops"}); err != nil {
		log.Fatal(err)
	}
	res, err = s.Wait(ctx, res.Run)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(res.Text)
	// Output:
	// waiting: refund {"order":17}
	// refunding order 17
	// It is refunded.
}

func ExampleAgent_AsTool() {
	translator := &rein.Agent{Name: "translator", Description: "Translates into French.", Model: llmtest.Script(llmtest.Say("Bonjour"))}
	agent := &rein.Agent{
		Model: llmtest.Script(llmtest.Call("translator", `{"task":"Hello"}`), llmtest.Say("Say bonjour.")),
		Tools: []rein.Toolset{translator.AsTool()},
		OnEvent: func(ev rein.Event) {
			if end, ok := ev.(*rein.ToolEnd); ok {
				fmt.Println(end.Text)
			}
		},
	}
	if _, err := agent.Run(context.Background(), "How do I greet someone in Paris?", nil); err != nil {
		log.Fatal(err)
	}
	// Output: Bonjour
}
