package openai_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/openai"
)

// Any host that speaks Chat Completions needs only its address.
func ExampleCompatible() {
	host := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, `data: {"choices":[{"delta":{"content":"Hello."},"finish_reason":"stop"}]}`)
	}))
	defer host.Close()

	model := openai.Compatible("compatible", "my-model", &llm.Options{BaseURL: host.URL + "/v1", Info: llm.Info{Window: 32_000}})
	for chunk, err := range model.Stream(context.Background(), &llm.Request{Messages: []llm.Message{llm.NewMessage(llm.User, "Hi")}}) {
		if err != nil {
			log.Print(err)
		}
		fmt.Print(chunk.Text)
	}
	// Output: Hello.
}
