package schema

import (
	"encoding/json"
	"reflect"
	"testing"
	"time"
)

func TestWrittenSchemaIsTheLibrarysOwn(t *testing.T) {
	type Inner struct {
		Flag bool `json:"flag" default:"true"`
	}
	type Tagged struct{ List []int }
	type everything struct {
		Inner
		*Tagged `json:"tagged"`
		Name    string          `json:"na me" jsonschema:"a \"name\" <b>" min:"1" max:"9"`
		Unit    string          `json:"unit" enum:"C,F" default:"C"`
		Sizes   []float64       `json:"sizes,omitempty" enum:"0.5,2" min:"1" max:"3"`
		Ratio   float32         `json:"ratio" min:"-0.25" max:"1e30"`
		Small   *uint8          `json:"small"`
		Pair    [2]int32        `json:"pair"`
		ByName  map[string]*int `json:"by_name"`
		Nested  Inner           `json:"nested"`
		Empty   struct{}        `json:"empty"`
		Any     any             `json:"any"`
		Raw     json.RawMessage `json:"raw"`
		Bytes   []byte          `json:"bytes"`
		When    *time.Time      `json:"when"`
		Wait    time.Duration   `json:"wait"`
	}
	s, err := infer(reflect.TypeFor[everything]())
	if err != nil {
		t.Fatal(err)
	}
	var got, want any
	own, _ := json.Marshal(s)
	if json.Unmarshal(own, &want) != nil || json.Unmarshal(write(nil, s), &got) != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got  %s\nwant %s", write(nil, s), own)
	}
}
