package local_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/rein/rein/sandbox"
	"github.com/rein/rein/sandbox/local"
)

func ExampleProvider() {
	ctx := context.Background()
	box, err := (&local.Provider{}).Create(ctx, "example")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = box.Remove(ctx) }()

	if err := box.WriteFile(ctx, "fruit.txt", strings.NewReader("pear\napple\n"), 0); err != nil {
		log.Fatal(err)
	}
	status, err := box.Exec(ctx, sandbox.Command{Script: "sort fruit.txt", Output: os.Stdout})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("status", status)
	// Output:
	// apple
	// pear
	// status 0
}
