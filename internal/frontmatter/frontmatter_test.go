package frontmatter_test

import (
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/rein/rein/internal/frontmatter"
)

type front struct {
	Name        string
	Description string
	Tools       []string `yaml:",omitempty"`
}

func TestFrontMatterAsPeopleWriteIt(t *testing.T) {
	for text, want := range map[string]front{
		"---\nname: a\ndescription: b\n---":                                    {Name: "a", Description: "b"},
		"\n--- \nName: 1.10 # why\nother: {x: 1}\n---\t":                       {Name: "1.10"},
		"---\ndescription: Review code: style and bugs\ntools:\n- a\n- b\n---": {Description: "Review code: style and bugs", Tools: []string{"a", "b"}},
		"---\ndescription: Use when:\n  it \"fits\": yes\nname: 'a'\n---":      {Name: "a", Description: `Use when: it "fits": yes`},
		"---\ndescription: \"Quoted\" start\nname: `a`\n---":                   {Name: "`a`", Description: `"Quoted" start`},
		"---\ndescription: >-\n  one:\n  ---\n  two\n---":                      {Description: "one: --- two"},
		"---\n---": {},
	} {
		var got front
		if body, err := frontmatter.Parse(text+"\n\nbody\n---\n", &got); err != nil || body != "body\n---" || !reflect.DeepEqual(got, want) {
			t.Errorf("%q gave %+v, %q, %v", text, got, body, err)
		}
	}
	for text, want := range map[string]string{
		"# Title": "no front matter", "---\nname: a\n": "does not end", "---\nprose\n---": "not a list of fields",
		"---\nname: a\nname: b\n---": "line 3", "---\nname: [a]\n---": "line 2",
	} {
		if _, err := frontmatter.Parse(text, new(front)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v", text, err)
		}
	}
}

func FuzzWhatIsFormattedIsParsedBack(f *testing.F) {
	f.Add("a: b # c", "---\nname: x: y\n  z\n---\n")
	f.Fuzz(func(t *testing.T, description, body string) {
		_, _ = frontmatter.Parse(body, new(front)) // it must not panic
		want, got := front{Description: strings.Join(strings.Fields(description), " ")}, front{}
		text, err := frontmatter.Format(want, body)
		if err != nil || !utf8.ValidString(description) || len(description) > 1000 {
			return
		}
		if back, err := frontmatter.Parse(text, &got); err != nil || back != strings.Trim(body, "\n") || !reflect.DeepEqual(got, want) {
			t.Errorf("%q gave %+v, %q, %v", text, got, back, err)
		}
	})
}
