package web_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"net/netip"

	"github.com/rein/rein"
	"github.com/rein/rein/llm/llmtest"
	"github.com/rein/rein/tools/web"
)

func ExampleToolset() {
	intranet := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "<html><body><p>Lunch is at <b>noon</b>.</p></body></html>")
	}))
	defer intranet.Close()

	agent := &rein.Agent{
		Model: llmtest.Script(llmtest.Call("web_fetch", `{"url":"`+intranet.URL+`"}`), llmtest.Say("At noon.")),
		// Only public addresses are fetched, apart from these.
		Tools: []rein.Toolset{web.Toolset{AllowPrivate: []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")}}},
		OnEvent: func(ev rein.Event) {
			if end, ok := ev.(*rein.ToolEnd); ok {
				fmt.Println(end.Text)
			}
		},
	}
	if _, err := agent.Run(context.Background(), "When is lunch?", nil); err != nil {
		log.Fatal(err)
	}
	// Output: Lunch is at **noon**.
}
