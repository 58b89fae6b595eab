// Preferences is a conversation, a message a line, whose tools read and change
// the program's own state. It prints that state when the input ends.
//
//	echo "I like a dark theme." | go run ./examples/preferences
package main

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/rein/rein"
	"github.com/rein/rein/llm/providers"
)

type user struct {
	name        string
	preferences map[string]string
}

type preference struct {
	Key   string `json:"key" enum:"theme,language,units"`
	Value string `json:"value" min:"1"`
}

// A tool with side effects runs alone, so the map needs no lock.
func save(ctx context.Context, p preference) (string, error) {
	u, _ := rein.State[*user](ctx)
	u.preferences[p.Key] = p.Value
	return "Saved.", nil
}

func list(ctx context.Context, _ struct{}) (map[string]string, error) {
	u, _ := rein.State[*user](ctx)
	return u.preferences, nil
}

func converse(ctx context.Context, agent *rein.Agent, u *user) error {
	session, err := agent.Open(ctx, "", &rein.Options{State: u})
	if err != nil {
		return err
	}
	defer session.Close()
	lines := bufio.NewScanner(os.Stdin)
	for lines.Scan() {
		if strings.TrimSpace(lines.Text()) == "" {
			continue
		}
		res, err := session.Run(ctx, lines.Text())
		if err != nil {
			return err
		}
		fmt.Println(res.Text)
	}
	return lines.Err()
}

func main() {
	model, err := providers.New(cmp.Or(os.Getenv("REIN_MODEL"), providers.Default()), nil)
	if err != nil {
		log.Fatal("set a vendor's API key or REIN_MODEL: ", err)
	}
	agent := &rein.Agent{Model: model, Tools: []rein.Toolset{
		rein.Instructions(func(u *user) string { return "You keep the preferences of " + u.name + "." }),
		rein.Func("save_preference", "Saves one preference.", save),
		rein.Func("list_preferences", "Lists the saved preferences.", list),
	}}
	ada := &user{name: "Ada", preferences: map[string]string{"units": "metric"}}
	if err := converse(context.Background(), agent, ada); err != nil {
		log.Fatal(err)
	}
	fmt.Println(ada.preferences)
}
