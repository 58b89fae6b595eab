package llmtest_test

import (
	"context"
	"fmt"
	"log"

	"github.com/rein/rein"
	"github.com/rein/rein/llm/llmtest"
)

// A script drives the real loop, and keeps the requests for the test to look at.
func ExampleScript() {
	model := llmtest.Script(llmtest.Call("stock", `{}`), llmtest.Say("We have 7."))
	stock := rein.Func("stock", "Counts the stock.", func(context.Context, struct{}) (int, error) { return 7, nil })
	res, err := (&rein.Agent{Model: model, Tools: []rein.Toolset{stock}}).Run(context.Background(), "How many?", nil)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("the model saw:", model.Requests()[1].Messages[2].Parts[0].Result.Text)
	fmt.Println(res.Text)
	// Output:
	// the model saw: 7
	// We have 7.
}
