package otel_test

import (
	"context"
	"fmt"
	"log"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/rein/rein"
	"github.com/rein/rein/llm/llmtest"
	"github.com/rein/rein/otel"
)

func ExampleHook() {
	spans := tracetest.NewSpanRecorder() // a real program has an exporter here
	tracers := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	agent := &rein.Agent{
		Name:  "greeter",
		Model: llmtest.Script(llmtest.Say("Hello.")),
		Hooks: []rein.Hook{otel.Hook(&otel.Options{Tracers: tracers})},
	}
	if _, err := agent.Run(context.Background(), "Hi", nil); err != nil {
		log.Fatal(err)
	}
	for _, span := range spans.Started() {
		fmt.Println(span.Name())
	}
	// Output:
	// invoke_agent greeter
	// chat model
}
