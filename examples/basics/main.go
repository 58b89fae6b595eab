// Basics is an assistant with a calculator and three small tools of its own:
// a greeting, a clock and an age.
//
//	go run ./examples/basics "What time is it in Tokyo?"
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"
	"strings"
	"time"
	_ "time/tzdata" // for machines that have no table of time zones

	"github.com/rein/rein"
	"github.com/rein/rein/llm/providers"
	"github.com/rein/rein/tools/calc"
)

type guest struct {
	Name     string `json:"name" min:"1"`
	Language string `json:"language" enum:"en,es,fr" default:"en"`
}

func greet(_ context.Context, g guest) (string, error) {
	return map[string]string{"en": "Hello", "es": "Hola", "fr": "Bonjour"}[g.Language] + ", " + g.Name + "!", nil
}

type zone struct {
	Zone string `json:"zone" jsonschema:"an IANA time zone, such as Asia/Tokyo" default:"Local"`
}

func clock(_ context.Context, z zone) (string, error) {
	place, err := time.LoadLocation(z.Zone)
	if err != nil {
		return "", err // the model reads this, and can try again
	}
	return time.Now().In(place).Format("Monday " + time.RFC3339), nil
}

type birth struct {
	Born string `json:"born" jsonschema:"the date of birth, as YYYY-MM-DD"`
}

func age(_ context.Context, b birth) (int, error) {
	born, err := time.ParseInLocation(time.DateOnly, b.Born, time.Local)
	now := time.Now()
	if err != nil || born.After(now) {
		return 0, fmt.Errorf("%q is no past date of the form YYYY-MM-DD", b.Born)
	}
	years := now.Year() - born.Year()
	if born.AddDate(years, 0, 0).After(now) {
		years--
	}
	return years, nil
}

func main() {
	model, err := providers.New(cmp.Or(os.Getenv("REIN_MODEL"), providers.Default()), nil)
	if err != nil {
		log.Fatal("set a vendor's API key or REIN_MODEL: ", err)
	}
	agent := &rein.Agent{
		Model:        model,
		Instructions: "Take every figure and date from a tool.",
		Tools: []rein.Toolset{
			calc.Toolset{},
			rein.Func("greet", "Greets a person in their language.", greet),
			rein.Func("clock", "The present date and time.", clock),
			rein.Func("age", "A person's age today, in whole years.", age),
		},
	}
	task := cmp.Or(strings.Join(os.Args[1:], " "), "Greet Ada in French. She was born on 10 December 1985: what is her age, squared?")
	res, err := agent.Run(context.Background(), task, nil)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(res.Text)
}
