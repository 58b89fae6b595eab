package docker_test

import (
	"context"
	"log"
	"os"

	"github.com/rein/rein/sandbox"
	"github.com/rein/rein/sandbox/docker"
)

func ExampleProvider() {
	ctx := context.Background()
	provider := &docker.Provider{Image: "python:3.13-slim", Memory: 512 << 20}
	box, err := provider.Create(ctx, "example")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = box.Remove(ctx) }()

	if _, err := box.Exec(ctx, sandbox.Command{Script: "python3 --version", Output: os.Stdout}); err != nil {
		log.Print(err)
	}
}
