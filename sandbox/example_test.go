package sandbox_test

import (
	"fmt"

	"github.com/rein/rein/sandbox"
)

// A tool that takes a path from the model resolves it before it opens the file.
func ExampleInfo_Resolve() {
	info := sandbox.Info{Dir: "/workspace"}
	fmt.Println(info.Resolve("/workspace/out/../report.md"))
	_, err := info.Resolve("../notes.txt")
	fmt.Println(err)
	// Output:
	// report.md <nil>
	// "../notes.txt" is not a path inside the workspace: give one relative to /workspace
}
