package providers_test

import (
	"fmt"
	"log"

	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/providers"
)

func ExampleNew() {
	model, err := providers.New("openrouter/openai/gpt-6-sol", &llm.Options{APIKey: "your key"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(llm.Describe(model).Name)
	// Output: openrouter/openai/gpt-6-sol
}
