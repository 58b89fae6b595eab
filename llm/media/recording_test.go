package media_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rein/rein/internal/testenv"
	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/media"
)

const (
	tone = "-f lavfi -i sine=d=2.5 "
	film = "-f lavfi -i color=red:s=66x50:d=1.2:r=10[a];color=blue:s=66x50:d=1.3:r=10[b];[a][b]concat "
)

func record(t *testing.T, args, name string) []byte {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if out, err := exec.Command(testenv.Program(t, "ffmpeg"), append(strings.Fields(args), path)...).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestRecordingBecomesWhatTheModelTakes(t *testing.T) {
	for _, c := range []struct {
		args, name string
		info       llm.Info
		want       string
		same       bool
	}{
		{tone, "a.wav", taking("audio/wav"), "audio/wav", true},
		{tone, "a.flac", llm.Info{}, "audio/mpeg", false},
		{tone, "a.ogg", taking("audio/wav"), "audio/wav", false},
		{tone, "sound-only.webm", taking("video/*", "audio/*"), "audio/mpeg", false},
		{film + tone, "v.mp4", taking("video/*"), "video/mp4", true},
		{film, "v.avi", taking("video/*"), "video/mp4", false},
		{film + tone, "v.mkv", taking("image/png", "audio/wav"), "image/png image/png audio/wav", false},
		{film + "-frames:v 1", "one-frame.mp4", taking("image/jpeg"), "image/jpeg", false},
		{film + "-frames:v 1", "one-frame.avi", taking("image/jpeg"), "image/jpeg", false},
		{film + "-frames:v 1", "still.webp", llm.Info{}, "image/png", false},
		{film + "-frames:v 1", "kept.webp", taking("image/webp"), "image/webp", true},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			data := record(t, c.args, c.name)
			items := convert(t, data, c.info)
			var types []string
			for _, item := range items {
				types = append(types, item.Type)
				if again := convert(t, item.Data, c.info); again[0].Type != item.Type || !bytes.Equal(again[0].Data, item.Data) {
					t.Errorf("the %s is not fine as it is", item.Type)
				}
			}
			if got := strings.Join(types, " "); got != c.want || bytes.Equal(items[0].Data, data) != c.same {
				t.Errorf("got %s", got)
			}
		})
	}
}

func TestAnimatedWebPBecomesItsFirstFrame(t *testing.T) {
	for _, form := range []string{"-pix_fmt yuv420p", "-lossless 1", "-vf format=rgba,colorchannelmixer=aa=0.9 -pix_fmt yuva420p"} {
		item := convert(t, record(t, film+form, "a.webp"), taking("image/webp", "image/png"))[0]
		if size, colours := look(t, item); item.Type != "image/png" || size.X != 66 || colours != "rrrr" {
			t.Errorf("%s: got %s, %v, %s", form, item.Type, size, colours)
		}
	}
}

func TestFramesSpanTheVideo(t *testing.T) {
	frames := convert(t, record(t, film, "v.webm"), taking("image/jpeg"))
	_, first := look(t, frames[0])
	_, last := look(t, frames[len(frames)-1])
	if first != "rrrr" || last != "bbbb" || !strings.HasPrefix(frames[0].Name, "item at 0.") {
		t.Errorf("got %s to %s, starting with %q", first, last, frames[0].Name)
	}
}

// A talk or a screen recording has a frame only where the picture changes.
func TestEachSlideOfATalkIsShownOnce(t *testing.T) {
	const slides = "-f lavfi -i color=black:s=66x50:d=9:r=1/3,format=rgb24,geq=r=255*not(N):g=255*not(N-1):b=255*not(N-2) -pix_fmt yuv420p"
	for _, name := range []string{"talk.mp4", "talk.webm"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var got string
			for _, frame := range convert(t, record(t, slides, name), taking("image/jpeg")) {
				_, colours := look(t, frame)
				got += strings.TrimPrefix(frame.Name, "item") + " " + colours
			}
			if got != " at 0.6s rrrr at 3.9s gggg at 6.2s bbbb" {
				t.Errorf("got%s", got)
			}
		})
	}
}

func TestBadRecordingsAreRefused(t *testing.T) {
	wav, mp4 := record(t, tone, "a.wav"), record(t, film, "v.mp4")
	wantRefusal(t, wav, taking("image/png"), media.ErrUnsupported, "does not take audio/wav")
	wantRefusal(t, mp4, taking("audio/wav"), media.ErrUnsupported, "does not take this video/mp4")
	wantRefusal(t, mp4[:200], llm.Info{}, media.ErrBroken, "ffmpeg failed")
	wantRefusal(t, record(t, "-f lavfi -i anullsrc=r=8000:cl=mono:d=500", "long.flac"), taking("audio/wav"), media.ErrTooLarge, "too long")
	wantRefusal(t, record(t, "-f lavfi -i color=s=66x50:d=1800:r=1/60", "long.mkv"), taking("video/mp4"), media.ErrTooLarge, "too long")

	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Millisecond)
	defer cancel()
	if _, err := media.Convert(ctx, &llm.Media{Data: mp4}, taking("image/png")); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("after the deadline: %v", err)
	}
}

func TestPlaylistCannotReachAnotherFile(t *testing.T) {
	other := filepath.Join(t.TempDir(), "other.mp3")
	if err := os.WriteFile(other, record(t, tone, "a.mp3"), 0o600); err != nil {
		t.Fatal(err)
	}
	// The tag makes it look like an MP3, and ffmpeg skips tags when it probes.
	list := fmt.Sprintf("ID3\x03\x00\x00\x00\x00\x00\x0a%s#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\n%s\n#EXT-X-ENDLIST\n", make([]byte, 10), other)
	wantRefusal(t, []byte(list), taking("audio/wav"), media.ErrBroken, "ffmpeg failed")
}

func TestWithoutFFmpegOnlyWhatIsFinePasses(t *testing.T) {
	wav := record(t, tone, "a.wav")
	t.Setenv("PATH", t.TempDir())
	if item := convert(t, wav, taking("audio/wav"))[0]; !bytes.Equal(item.Data, wav) {
		t.Error("the WAV was changed")
	}
	wantRefusal(t, wav, taking("audio/mpeg"), media.ErrUnsupported, "install ffmpeg")
}

func TestAnimatedPNGIsAPNG(t *testing.T) {
	item := convert(t, record(t, film, "a.apng"), llm.Info{})[0]
	if _, colours := look(t, item); item.Type != "image/png" || colours != "rrrr" {
		t.Errorf("got %s, %s", item.Type, colours)
	}
}
