package schema

import (
	"strings"
	"testing"
)

func TestBoundsAreReportedAsPlainNumbers(t *testing.T) {
	checker, err := Compile([]byte(`{"properties":{"n":{"minimum":0.5,"maximum":50}}}`))
	if err != nil {
		t.Fatal(err)
	}
	for value, want := range map[string]string{"90": "90 is greater than 50", "-1": "-1 is less than 0.5", "0.25": "1/4 is less than 0.5"} {
		if _, err := checker.Check([]byte(`{"n":` + value + `}`)); err == nil || !strings.HasSuffix(err.Error(), want) {
			t.Errorf("%s gave %v, want %s", value, err, want)
		}
	}
}

func TestDefaultsAndNullsAreMendedBehindListsAndReferences(t *testing.T) {
	item := `{"type":"object","properties":{"n":{"type":"integer","default":1},"e":{"enum":["a"]},"u":{"type":["string","number"]},` +
		`"c":{"anyOf":[{"type":"string"},{"type":"number"}]},"maybe":{"anyOf":[{"type":"string"},{"type":"null"}]},"root":{"$ref":"#"}}}`
	for _, defs := range []string{"$defs", "definitions"} {
		checker, err := Compile([]byte(`{"type":"object","properties":{"list":{"items":{"$ref":"#/` + defs + `/item"}}},"` + defs + `":{"item":` + item + `}}`))
		if err != nil {
			t.Fatal(err)
		}
		got, err := checker.Check([]byte(`{"list":[{"e":null,"u":null,"c":null,"maybe":null},{"n":9007199254740993.0,"root":{"list":[{}]}}]}`))
		if want := `{"list":[{"maybe":null,"n":1},{"n":9007199254740993,"root":{"list":[{"n":1}]}}]}`; string(got) != want {
			t.Errorf("%s gave %s, %v", defs, got, err)
		}
	}
}
