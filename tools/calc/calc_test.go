package calc

import (
	"testing"

	"github.com/rein/rein"
	"github.com/rein/rein/tools/internal/tooltest"
)

var answers = map[string]string{
	"100000000000000000001.0 − 1e20": "1", "12_345_678_901_234.567 × 10": "123456789012345.67", ".5 + 1.": "1.5",
	"0.1 + 0.2": "0.3", "7 / 2": "3.5", "1/3": "0.33333333333333", "1/3*3": "1", "2 + 3 × 4": "14", "-2^2": "-4", "2^3^2": "512", "2 ** -2": "0.25",
	"9223372036854775807 + 1": "9223372036854775808", "2^64": "18446744073709551616", "-7 % 3": "2", "5.5 % 2": "1.5", "1e3 + 010": "1010",
	"round(2.675, 2)": "2.68", "round(-2.5)": "-3", "floor(-1.5) + ceil(1.2)": "0", "max(1, 5, 2) - min(4, 3) + abs(-1)": "3",
	"sqrt(2)^2": "2", "sin(PI / 2)": "1", "ln(e)": "1", "floor(log10(1000))": "3", "1.05^10": "1.62889462677744140625", "(1 + 0.05/365)^(365*30)": "4.4812286885245",
	"1.0001^2000 * 1.0001^2000 * 1.0001^2000": "1.8220641412903",
}

func TestAnswersAreExactWhereTheyCanBe(t *testing.T) {
	d := tooltest.Open(t, rein.Agent{Tools: []rein.Toolset{Toolset{}}}, nil)
	for expression, want := range answers {
		d.Is("calc", tooltest.Args{"expression": expression}, want)
	}
	for expression, want := range map[string]string{
		"1 / 0": "division by zero", "sqrt(-1)": "undefined", "9^9^9": "too large", "0.5^99999999": "small", "0.5^30000 * 0.5^30000 * 0.5^30000": "small", "0^-1": "undefined", "7 // 2": "floor",
		"1,000 + 1": "thousands", "log(10)": "log10", "x + 1": `"x"`, "1..999999999": "not known", `"a"`: "only numbers", "round(1, 99)": "places",
	} {
		d.Fails("calc", tooltest.Args{"expression": expression}, want)
	}
}

func FuzzAnyExpressionGivesAnAnswerOrAnError(f *testing.F) {
	for expression := range answers {
		f.Add(expression)
	}
	f.Fuzz(func(t *testing.T, expression string) {
		if got, err := calculate(expression); (got == "") == (err == nil) || len(got) > 20_000 {
			t.Errorf("got %.100q, %v", got, err)
		}
	})
}
