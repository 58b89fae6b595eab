package journal_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/rein/rein"
	"github.com/rein/rein/journal"
	"github.com/rein/rein/llm/llmtest"
)

// An agent writes the journal, and anyone with the store can read it.
func ExampleNewDir() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()

	store := journal.NewDir(dir)
	agent := &rein.Agent{Model: llmtest.Script(llmtest.Say("Hello."))}
	if _, err := agent.Run(context.Background(), "Hi", &rein.Options{Store: store, Session: "greeting"}); err != nil {
		log.Fatal(err)
	}
	for entry, err := range store.Read(context.Background(), "greeting", 0) {
		if err != nil {
			log.Fatal(err)
		}
		ev, err := rein.ParseEvent(entry.Data)
		if err != nil {
			log.Fatal(err)
		}
		if end, ok := ev.(*rein.End); ok {
			fmt.Println(end.Session, end.Stop, end.Text)
		}
	}
	// Output: greeting completed Hello.
}

// A session has one holder at a time.
func ExampleStore_hold() {
	ctx, store := context.Background(), journal.NewMemory()
	lease, err := store.Hold(ctx, journal.Header{ID: "trip"}, journal.CreateOnly)
	if err != nil {
		log.Fatal(err)
	}
	defer lease.Close()
	_, err = store.Hold(ctx, journal.Header{ID: "trip"}, journal.MustExist)
	fmt.Println(errors.Is(err, journal.ErrBusy))
	// Output: true
}
