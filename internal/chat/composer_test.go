package chat

import (
	"strings"
	"testing"
	"unicode/utf8"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"
	"pgregory.net/rapid"
)

var testKeys = map[string]tea.KeyPressMsg{
	"<": {Code: tea.KeyLeft}, ">": {Code: tea.KeyRight}, "^": {Code: tea.KeyUp}, "v": {Code: tea.KeyDown},
	"BS": {Code: tea.KeyBackspace}, "DEL": {Code: tea.KeyDelete}, "HOME": {Code: tea.KeyHome}, "END": {Code: tea.KeyEnd},
	"NL": {Code: 'j', Mod: tea.ModCtrl}, "^W": {Code: 'w', Mod: tea.ModCtrl}, "^U": {Code: 'u', Mod: tea.ModCtrl}, "^K": {Code: 'k', Mod: tea.ModCtrl},
	"M-b": {Code: 'b', Mod: tea.ModAlt}, "M-d": {Code: 'd', Mod: tea.ModAlt}, "_": {Code: ' ', Text: " "},
}

// play presses a named key, or pastes anything else.
func play(c *composer, step string) {
	if key, ok := testKeys[step]; ok {
		c.key(key)
	} else if step == "SEND" {
		c.take()
	} else {
		c.insert(step)
	}
}

func TestMessagesAreEdited(t *testing.T) {
	for steps, want := range map[string]string{
		"one _ two ^W x":                     "one x",
		"one _ two M-b M-d HOME DEL END !":   "ne !",
		"ae\u0301👩‍💻z < BS BS":               "az",
		"ab NL cd < ^ x v ^K":                "axb\ncd",
		"ab NL cd ^U BS":                     "ab",
		"aaaa _ bbbb _ cccc ^ x":             "aaaax bbbb cccc",
		"old SEND new SEND draft ^ ^":        "old",
		"old SEND draft ^ v":                 "draft",
		"a\tb\r\nc HOME x END y":             "xa\tb\ncy",
		"keep a\tb BS":                       "keep",
		"a\tb SEND ^ !":                      "a\tb!",
		"< > ^ v BS DEL ^W M-d ^U ^K HOME x": "x",
	} {
		c := composer{editor: editor{width: 10}}
		for step := range strings.SplitSeq(steps, " ") {
			play(&c, step)
		}
		if got := c.message(); got != want {
			t.Errorf("%q gives %q, want %q", steps, got, want)
		}
	}
}

func TestTheCursorAndAllTextStayOnTheScreen(t *testing.T) {
	steps := strings.Fields("< > ^ v BS DEL HOME END NL ^W ^U ^K M-b M-d _ _ SEND a word 日本語 e\u0301 \u0301 👩‍💻 \x1b[2J \xff averyveryverylongword")
	rapid.Check(t, func(t *rapid.T) {
		c := composer{editor: editor{width: rapid.IntRange(7, 30).Draw(t, "width")}}
		for _, step := range rapid.SliceOfN(rapid.SampledFrom(steps), 0, 60).Draw(t, "steps") {
			play(&c, step)
			lines, x, y := c.view(1000)
			shown := strings.Join(lines, "")
			if shown != strings.ReplaceAll(c.text, "\n", "") || !utf8.ValidString(c.text[:c.at]) || strings.Contains(shown, "\x1b") || x > c.width || y >= len(lines) {
				t.Fatalf("%q at %d is shown as %q at %d,%d", c.text, c.at, lines, x, y)
			}
			for _, line := range lines {
				if ansi.StringWidthWc(line) > c.width {
					t.Fatalf("%q is too wide", line)
				}
			}
		}
	})
}
