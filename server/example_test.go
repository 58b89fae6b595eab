package server_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/rein/rein"
	"github.com/rein/rein/llm/llmtest"
	"github.com/rein/rein/server"
)

func ExampleNew() {
	agent := &rein.Agent{Model: llmtest.Script(llmtest.Say("Hello."))}
	handler, err := server.New(agent, &server.Options{
		// Check your own cookie or token here, and name its user.
		Authorize: func(*server.Access) (owner string, err error) { return "ada", nil },
	})
	if err != nil {
		log.Fatal(err)
	}
	request := func(method, path, body string, into any) {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(method, path, strings.NewReader(body)))
		if err := json.Unmarshal(w.Body.Bytes(), into); err != nil || w.Code >= 300 {
			log.Fatal(w.Body)
		}
	}

	var session struct{ ID string }
	request(http.MethodPost, "/v1/sessions", `{}`, &session)
	var receipt rein.Receipt
	request(http.MethodPost, "/v1/sessions/"+session.ID+"/inputs", `{"text":"Hi"}`, &receipt)
	fmt.Println(receipt.Status)

	if err := handler.Shutdown(context.Background()); err != nil { // waits for the run
		log.Fatal(err)
	}
	// Output: started
}
