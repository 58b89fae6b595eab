package local_test

import (
	"context"
	"fmt"
	"log"

	"github.com/rein/rein/llm/local"
)

func ExampleStart() {
	model, err := local.Start(context.Background(), &local.Options{
		Progress: func(p local.Progress) { fmt.Printf("\r%s %d%%", p.File, 100*p.Done/p.Total) },
	})
	if err != nil {
		log.Fatal(err)
	}
	defer model.Close()
	fmt.Println(model.Info().Name, "is ready to be an agent's model")
}
