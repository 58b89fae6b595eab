package sandboxtest

import (
	"context"
	"io/fs"
	"strings"
	"testing"

	"github.com/rein/rein/sandbox"
)

// Benchmark measures a back end: making a sandbox with a new provider, the same
// up to the end of a first command, each further command, and a small file's
// write and read.
func Benchmark(b *testing.B, open func() sandbox.Provider) {
	must := func(b *testing.B, err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	create := func(b *testing.B) sandbox.Sandbox {
		box, err := open().Create(b.Context(), "benchmark")
		must(b, err)
		return box
	}
	exec := func(box sandbox.Sandbox) error {
		_, err := box.Exec(b.Context(), sandbox.Command{Script: "true"})
		return err
	}
	for _, name := range []string{"Create", "FirstCommand"} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				box := create(b)
				if name == "FirstCommand" {
					must(b, exec(box))
				}
				b.StopTimer()
				must(b, box.Remove(b.Context()))
				b.StartTimer()
			}
		})
	}

	box := create(b)
	b.Cleanup(func() { must(b, box.Remove(context.Background())) })
	measure := func(name string, step func() error) {
		must(b, step())
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				must(b, step())
			}
		})
	}
	measure("Command", func() error { return exec(box) })
	measure("Write", func() error {
		return box.WriteFile(b.Context(), "a/b/file", strings.NewReader(strings.Repeat("x", 4096)), 0)
	})
	measure("Read", func() error { _, err := fs.ReadFile(box.Files(b.Context()), "a/b/file"); return err })
}
