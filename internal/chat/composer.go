package chat

import (
	"fmt"
	"strings"

	tea "charm.land/bubbletea/v2"

	"github.com/rein/rein/internal/clip"
	"github.com/rein/rein/internal/screen"
)

// A composer is the message being typed, and those that were typed before.
type composer struct {
	editor
	pastes  []string // pairs of a label in the editor and the text that it stands for
	history []string
	back    int    // how far into the history Up has gone
	draft   string // what was there before that
}

func (c *composer) empty() bool { return c.text == "" }

func (c *composer) message() string { return strings.NewReplacer(c.pastes...).Replace(c.text) }

// insert adds text at the cursor. A label stands in for text that is long, or that
// can't be shown as it is.
func (c *composer) insert(text string) {
	text = strings.ReplaceAll(strings.ReplaceAll(clip.Clean(text), "\r\n", "\n"), "\r", "\n")
	if lines := strings.Count(strings.TrimSuffix(text, "\n"), "\n") + 1; lines > 8 || len(text) > 1000 || strings.Contains(text, "\t") || screen.Escape(text) != text {
		label := fmt.Sprintf("[text %d: %s]", len(c.pastes)/2+1, screen.Count(lines, "line"))
		c.pastes, text = append(c.pastes, label, text), label
	}
	c.replace(c.at, text)
}

func (c *composer) set(text string) {
	c.text, c.at, c.pastes = "", 0, nil
	c.insert(text)
}

// giveBack adds a message that was not sent after all.
func (c *composer) giveBack(text string) {
	c.at = len(c.text)
	if !c.empty() {
		c.insert("\n")
	}
	c.insert(text)
}

// take moves the message into the history.
func (c *composer) take() {
	c.remember(c.message())
	c.set("")
}

func (c *composer) remember(text string) {
	c.back = 0
	if len(c.history) == 0 || c.history[len(c.history)-1] != text {
		c.history = append(c.history, text)
	}
}

func (c *composer) key(key tea.KeyPressMsg) {
	switch name := key.String(); {
	case name == "up" && !c.climb(-1) && c.back < len(c.history):
		c.back++
		if c.back == 1 {
			c.draft = c.message()
		}
		c.set(c.history[len(c.history)-c.back])
	case name == "down" && !c.climb(1) && c.back > 0:
		c.back--
		if c.back == 0 {
			c.set(c.draft)
		} else {
			c.set(c.history[len(c.history)-c.back])
		}
	case name == "backspace" && c.dropLabel():
	case !c.press(name):
		c.insert(key.Text)
	}
}

// dropLabel deletes the label before the cursor whole, if there is one.
func (c *composer) dropLabel() bool {
	for i := 0; i < len(c.pastes); i += 2 {
		if strings.HasSuffix(c.text[:c.at], c.pastes[i]) {
			c.replace(c.at-len(c.pastes[i]), "")
			return true
		}
	}
	return false
}
