package repotest

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/rein/rein/internal/testenv"
)

// A replace line hides a version that does not exist from every test here, but not from a user.
func TestModulesThatUsersImportRequireAVersionThatCanBeFetched(t *testing.T) {
	required := regexp.MustCompile(`(?m)^\s+github.com/rein/rein (v\S+)`)
	placeholder := regexp.MustCompile(`^v0\.0\.0(-00010101.*)?$`)
	for _, module := range []string{"llm/fantasy", "temporal"} {
		text, err := os.ReadFile(filepath.Join(testenv.Root(), module, "go.mod"))
		if err != nil {
			t.Fatal(err)
		}
		if match := required.FindSubmatch(text); match == nil || placeholder.Match(match[1]) {
			t.Errorf("%s requires %q: run make pin", module, match)
		}
	}
}
