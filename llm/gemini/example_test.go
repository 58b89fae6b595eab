package gemini_test

import (
	"fmt"

	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/gemini"
)

// The key comes from GOOGLE_API_KEY or GEMINI_API_KEY, and is needed only for a request.
func ExampleNew() {
	model := gemini.New("gemini-3.8-flash", nil)
	fmt.Println("takes video:", llm.Describe(model).Accepts("video/mp4"))
	// Output: takes video: true
}
