// Travel streams an answer from the weather at Open-Meteo and the exchange rates
// at Frankfurter. Neither service needs a key.
//
//	go run ./examples/travel "Is it raining in Lisbon?"
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/rein/rein"
	"github.com/rein/rein/llm/providers"
)

type place struct {
	Latitude  float64 `json:"latitude" min:"-90" max:"90"`
	Longitude float64 `json:"longitude" min:"-180" max:"180"`
	Unit      string  `json:"unit" enum:"celsius,fahrenheit" default:"celsius"`
}

func weather(ctx context.Context, p place) (any, error) {
	var report struct {
		Current map[string]any    `json:"current"`
		Units   map[string]string `json:"current_units"`
	}
	err := get(ctx, cmp.Or(os.Getenv("WEATHER_URL"), "https://api.open-meteo.com/v1/forecast"), url.Values{
		"latitude": {fmt.Sprintf("%.4f", p.Latitude)}, "longitude": {fmt.Sprintf("%.4f", p.Longitude)},
		"temperature_unit": {p.Unit}, "current": {"temperature_2m,precipitation,wind_speed_10m"},
	}, &report)
	return report, err
}

type exchange struct {
	Amount float64 `json:"amount" min:"0"`
	From   string  `json:"from" jsonschema:"an ISO 4217 code, such as USD" min:"3" max:"3"`
	To     string  `json:"to" jsonschema:"an ISO 4217 code" min:"3" max:"3"`
}

func convert(ctx context.Context, e exchange) (string, error) {
	var latest struct {
		Date  string
		Rates map[string]float64
	}
	from, to := strings.ToUpper(e.From), strings.ToUpper(e.To)
	err := get(ctx, cmp.Or(os.Getenv("RATES_URL"), "https://api.frankfurter.dev/v1/latest"), url.Values{"base": {from}, "symbols": {to}}, &latest)
	if err != nil {
		return "", err
	}
	rate, ok := latest.Rates[to]
	if !ok {
		return "", fmt.Errorf("there is no rate from %s to %s", from, to)
	}
	return fmt.Sprintf("%.2f %s, at the rate of %s", e.Amount*rate, to, latest.Date), nil
}

func get(ctx context.Context, address string, query url.Values, into any) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address+"?"+query.Encode(), nil)
	if err != nil {
		return err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered %s", req.Host, resp.Status)
	}
	return json.NewDecoder(resp.Body).Decode(into)
}

func main() {
	model, err := providers.New(cmp.Or(os.Getenv("REIN_MODEL"), providers.Default()), nil)
	if err != nil {
		log.Fatal("set a vendor's API key or REIN_MODEL: ", err)
	}
	agent := &rein.Agent{Model: model}
	for _, tool := range []*rein.Tool{
		rein.Func("weather", "The present temperature, rain and wind at a place.", weather),
		rein.Func("convert", "Converts money at the latest daily rate.", convert),
	} {
		tool.Effect, tool.Timeout = rein.ReadOnly, 20*time.Second // read-only calls run side by side
		agent.Tools = append(agent.Tools, tool)
	}
	task := cmp.Or(strings.Join(os.Args[1:], " "), "Do I need a coat in Oslo, and what are 200 euros worth there?")
	for ev, err := range agent.Stream(context.Background(), task, nil) {
		switch ev := ev.(type) {
		case *rein.Text:
			fmt.Print(ev.Delta)
		case *rein.ToolStart:
			log.Printf("%s %s", ev.Tool, ev.Args)
		case *rein.Retry:
			log.Print("the reply starts again: ", ev.Reason)
		}
		if err != nil {
			log.Fatal(err)
		}
	}
	fmt.Println()
}
