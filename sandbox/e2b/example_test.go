package e2b_test

import (
	"context"
	"log"
	"os"

	"github.com/rein/rein/sandbox"
	"github.com/rein/rein/sandbox/e2b"
)

func ExampleProvider() {
	ctx := context.Background()
	provider := &e2b.Provider{} // the key is in E2B_API_KEY
	box, err := provider.Create(ctx, "example")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = box.Remove(ctx) }()

	if _, err := box.Exec(ctx, sandbox.Command{Script: "python3 --version", Output: os.Stdout}); err != nil {
		log.Print(err)
	}
}
