// Rein runs LLM agents from the command line. See docs/command.md, or run rein --help.
package main

import (
	"os"

	"github.com/rein/rein/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:])) }
