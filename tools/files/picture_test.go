package files_test

import (
	"bytes"
	"image"
	"image/png"
	"strings"
	"testing"

	"github.com/rein/rein/llm/media"
	"github.com/rein/rein/tools/internal/tooltest"
)

func TestAFileThatOnlyLooksLikeAnImageIsNotSentAsOne(t *testing.T) {
	var picture bytes.Buffer
	_ = png.Encode(&picture, image.NewGray(image.Rect(0, 0, 64, 64))) // a buffer can't fail
	content := tree{"page.png": "<html>Not found</html>", "mark.png": picture.String()[:8] + "nothing more", "cut.png": picture.String()[:50]}
	for _, converts := range []bool{true, false} {
		agent := agentIn(t, tooltest.Tree(t, content))
		if converts {
			agent.Convert = media.Convert
		}
		d := tooltest.Open(t, agent, nil)
		for name, want := range map[string]string{"page.png": "Not found", "mark.png": "not UTF-8", "cut.png": "broken media"} {
			if res := d.Call("read", args{"path": name}); len(res.Media) > 0 || !strings.Contains(res.Text, want) {
				t.Errorf("converting %v: %s gave %+v", converts, name, res)
			}
		}
	}
}

func TestALargeImageIsScaledByDefault(t *testing.T) {
	var picture bytes.Buffer
	_ = png.Encode(&picture, image.NewGray(image.Rect(0, 0, 9000, 90))) // a buffer can't fail
	res := tooltest.Open(t, agentIn(t, tooltest.Tree(t, tree{"wide.png": picture.String()})), nil).Call("read", args{"path": "wide.png"})
	if len(res.Media) != 1 {
		t.Fatalf("got %+v", res)
	}
	if size, err := png.DecodeConfig(bytes.NewReader(res.Media[0].Data)); err != nil || size.Width != 2000 || size.Height != 20 {
		t.Errorf("got %d by %d pixels, %v", size.Width, size.Height, err)
	}
}
