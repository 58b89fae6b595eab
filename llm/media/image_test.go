package media_test

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"image"
	"image/color"
	"image/color/palette"
	"image/draw"
	"image/gif"
	"image/jpeg"
	"image/png"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/image/bmp"
	"golang.org/x/image/tiff"

	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/media"
)

func taking(types ...string) llm.Info {
	return llm.Info{Name: "test/model", Media: append([]string{}, types...)}
}

func convert(t testing.TB, data []byte, info llm.Info) []*llm.Media {
	t.Helper()
	items, err := media.Convert(t.Context(), &llm.Media{Type: "wrong/type", Name: "item", Data: data}, info)
	if err != nil {
		t.Fatal(err)
	}
	return items
}

func wantRefusal(t *testing.T, data []byte, info llm.Info, kind error, words string) {
	t.Helper()
	items, err := media.Convert(t.Context(), &llm.Media{Type: "image/png", Name: "x.png", Data: data}, info)
	if items != nil || !errors.Is(err, kind) || !strings.Contains(err.Error(), words) || !strings.HasPrefix(err.Error(), "x.png: ") {
		t.Errorf("got %d items and %v, want %q with %q", len(items), err, kind, words)
	}
}

// quarters is red and green above blue and white.
func quarters(w, h int) image.Image {
	img := image.NewRGBA(image.Rect(0, 0, w, h))
	for i, c := range []color.RGBA{{255, 0, 0, 255}, {0, 255, 0, 255}, {0, 0, 255, 255}, {255, 255, 255, 255}} {
		draw.Draw(img, image.Rect(i%2*w/2, i/2*h/2, (i%2+1)*w/2, (i/2+1)*h/2), image.NewUniform(c), image.Point{}, draw.Src)
	}
	return img
}

// look returns an item's size, and a letter for the colour of each quarter.
func look(t *testing.T, item *llm.Media) (image.Point, string) {
	t.Helper()
	img, format, err := image.Decode(bytes.NewReader(item.Data))
	if err != nil || item.Type != "image/"+format {
		t.Fatalf("an item of type %s is %q: %v", item.Type, format, err)
	}
	size, letters := img.Bounds().Size(), ""
	for i := range 4 {
		r, g, b, a := img.At((i%2*2+1)*size.X/4, (i/2*2+1)*size.Y/4).RGBA()
		letters += string("........kbgcrmyw"[a>>15<<3|r>>15<<2|g>>15<<1|b>>15])
	}
	return size, letters
}

func noise(w, h int) *image.RGBA {
	img := image.NewRGBA(image.Rect(0, 0, w, h))
	_, _ = rand.NewChaCha8([32]byte{}).Read(img.Pix)
	for i := 3; i < len(img.Pix); i += 4 {
		img.Pix[i] = 255
	}
	return img
}

func save(t testing.TB, format string, img image.Image) []byte {
	t.Helper()
	var out bytes.Buffer
	err := map[string]func() error{
		"png":  func() error { return (&png.Encoder{CompressionLevel: png.BestSpeed}).Encode(&out, img) },
		"jpeg": func() error { return jpeg.Encode(&out, img, &jpeg.Options{Quality: 88}) },
		"gif":  func() error { return gif.Encode(&out, img, nil) },
		"bmp":  func() error { return bmp.Encode(&out, img) },
		"tiff": func() error { return tiff.Encode(&out, img, nil) },
	}[format]()
	if err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

func TestImageIsKeptIfFineAndOtherwiseConverted(t *testing.T) {
	for _, c := range []struct {
		format string
		info   llm.Info
		want   string
	}{
		{"png", llm.Info{}, "png"}, {"jpeg", llm.Info{}, "jpeg"}, {"gif", taking("image/gif", "image/png"), "gif"},
		{"gif", llm.Info{}, "png"}, {"bmp", taking("image/*"), "png"}, {"tiff", llm.Info{}, "png"},
		{"png", taking("image/jpeg"), "jpeg"}, {"jpeg", taking("image/png"), "png"},
	} {
		data := save(t, c.format, quarters(64, 32))
		item := convert(t, data, c.info)[0]
		size, colours := look(t, item)
		if item.Type != "image/"+c.want || size != image.Pt(64, 32) || colours != "rgbw" || bytes.Equal(item.Data, data) != (c.format == c.want) {
			t.Errorf("%+v: got %s, %v, %s", c, item.Type, size, colours)
		}
	}
}

func TestLargeImageIsScaledOnce(t *testing.T) {
	for from, want := range map[image.Point]image.Point{{2200, 110}: {2000, 100}, {90, 6001}: {30, 2000}, {2001, 40}: {2000, 40}} {
		item := convert(t, save(t, "png", quarters(from.X, from.Y)), llm.Info{})[0]
		if size, colours := look(t, item); size != want || colours != "rgbw" {
			t.Errorf("%v became %v, %s", from, size, colours)
		}
		if again := convert(t, item.Data, llm.Info{})[0]; !bytes.Equal(again.Data, item.Data) {
			t.Errorf("%v was converted twice", from)
		}
	}
}

func TestScalingKeepsTheAverageColour(t *testing.T) {
	mean := func(img image.Image) (sum float64) {
		for y := range img.Bounds().Dy() {
			for x := range img.Bounds().Dx() {
				sum += float64(color.GrayModel.Convert(img.At(x, y)).(color.Gray).Y)
			}
		}
		return sum / float64(img.Bounds().Dx()*img.Bounds().Dy())
	}
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 20 {
		w, h := 2001+random.IntN(9000), 1+random.IntN(12)
		if i%2 == 0 {
			w, h = h, w
		}
		before := noise(w, h)
		after, err := png.Decode(bytes.NewReader(convert(t, save(t, "bmp", before), llm.Info{})[0].Data))
		if err != nil {
			t.Fatal(err)
		}
		if diff := mean(before) - mean(after); diff < -0.5 || diff > 0.5 {
			t.Errorf("%d by %d: the mean moved by %.2f", w, h, diff)
		}
	}
}

func TestHeavyImageFitsFiveMegabytesOfBase64(t *testing.T) {
	data := save(t, "png", noise(1200, 1200))
	for _, info := range []llm.Info{{}, taking("image/png")} {
		item := convert(t, data, info)[0]
		if n := base64.StdEncoding.EncodedLen(len(item.Data)); n > 5_000_000 || !info.Accepts(item.Type) {
			t.Errorf("got %d bytes of %s", n, item.Type)
		}
	}
}

func TestTransparencyIsKeptOrBecomesWhite(t *testing.T) {
	img := image.NewNRGBA(image.Rect(0, 0, 2400, 64))
	draw.Draw(img, image.Rect(0, 0, 1200, 32), image.Black, image.Point{}, draw.Src)
	for mediaType, want := range map[string]string{"image/png": "k...", "image/jpeg": "kwww"} {
		if _, got := look(t, convert(t, save(t, "png", img), taking(mediaType))[0]); got != want {
			t.Errorf("%s: got %s, want %s", mediaType, got, want)
		}
	}
}

func pngChunk(kind, body string) []byte {
	chunk := append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), kind+body...)
	return binary.BigEndian.AppendUint32(chunk, crc32.ChecksumIEEE(chunk[4:]))
}

// turned returns a JPEG and a PNG with an EXIF orientation, one in each byte order.
func turned(t testing.TB, orientation byte) [][]byte {
	big := "MM\x00*\x00\x00\x00\x08\x00\x01\x01\x12\x00\x03\x00\x00\x00\x01\x00" + string(orientation) + "\x00\x00\x00\x00\x00\x00"
	little := "II*\x00\x08\x00\x00\x00\x01\x00\x12\x01\x03\x00\x01\x00\x00\x00" + string(orientation) + "\x00\x00\x00\x00\x00\x00\x00"
	return [][]byte{
		slices.Insert(save(t, "jpeg", quarters(64, 32)), 2, []byte("\xff\xe1\x00\x22Exif\x00\x00"+big)...),
		slices.Insert(save(t, "png", quarters(64, 32)), 33, pngChunk("eXIf", little)...),
	}
}

func TestPhotoIsTurnedUpright(t *testing.T) {
	for i, want := range []string{"rgbw", "grwb", "wbgr", "bwrg", "rbgw", "brwg", "wgbr", "gwrb"} {
		for _, data := range turned(t, byte(i+1)) {
			size, got := look(t, convert(t, data, llm.Info{})[0])
			if got != want || (size.X < size.Y) != (i >= 4) {
				t.Errorf("orientation %d: got %s, %v, want %s", i+1, got, size, want)
			}
		}
	}
}

func TestAnimationBecomesItsFirstFrame(t *testing.T) {
	first, second := image.NewPaletted(image.Rect(0, 0, 8, 8), palette.WebSafe), image.NewPaletted(image.Rect(0, 0, 8, 8), palette.WebSafe)
	draw.Draw(first, first.Rect, quarters(8, 8), image.Point{}, draw.Src)
	var data bytes.Buffer
	if err := gif.EncodeAll(&data, &gif.GIF{Image: []*image.Paletted{first, second}, Delay: []int{1, 1}}); err != nil {
		t.Fatal(err)
	}
	item := convert(t, data.Bytes(), taking("image/gif", "image/png"))[0]
	if _, colours := look(t, item); item.Type != "image/png" || colours != "rgbw" {
		t.Errorf("got %s, %s", item.Type, colours)
	}
}

// scan returns a TIFF whose page i is i+1 pixels wide. Its last page points back to the first.
func scan(pages, thumbnail int) []byte {
	data := append([]byte("MM\x00*\x00\x00\x00\x40"), make([]byte, 56)...)
	for i := range pages {
		kind := 2
		if i == thumbnail {
			kind = 1
		}
		tags := [][2]int{{254, kind}, {256, i + 1}, {257, 1}, {258, 8}, {262, 1}, {273, 8}, {279, i + 1}}
		data = binary.BigEndian.AppendUint16(data, uint16(len(tags)))
		for _, tag := range tags {
			data, _ = binary.Append(data, binary.BigEndian, []uint32{uint32(tag[0])<<16 | 4, 1, uint32(tag[1])})
		}
		data = binary.BigEndian.AppendUint32(data, uint32(64+(i+1)%pages*(6+12*len(tags))))
	}
	return data
}

func TestEveryPageOfATIFFIsKept(t *testing.T) {
	var widths []int
	items := convert(t, scan(4, 1), llm.Info{})
	for _, item := range items {
		size, _ := look(t, item)
		widths = append(widths, size.X)
	}
	if !slices.Equal(widths, []int{1, 3, 4}) || items[2].Name != "item page 3" {
		t.Errorf("got the widths %v, starting with %q", widths, items[0].Name)
	}
	wantRefusal(t, scan(21, -1), llm.Info{}, media.ErrTooLarge, "over 20 pages")
}

func TestBadImagesAreRefused(t *testing.T) {
	good := save(t, "png", noise(64, 64))
	bomb := slices.Concat(good[:8], pngChunk("IHDR", "\x00\x00\xc3\x50\x00\x00\xc3\x50\x08\x02\x00\x00\x00"), good[33:])
	wantRefusal(t, bomb, llm.Info{}, media.ErrTooLarge, "50000 by 50000")
	wantRefusal(t, good[:len(good)/2], llm.Info{}, media.ErrBroken, "image/png")
	wantRefusal(t, nil, llm.Info{}, media.ErrBroken, "empty")
	wantRefusal(t, []byte("<html><body>404</body></html>"), llm.Info{}, media.ErrUnsupported, "text/html")
	wantRefusal(t, []byte(`<svg xmlns="http://www.w3.org/2000/svg"/>`), llm.Info{}, media.ErrUnsupported, "save it as PNG")
	wantRefusal(t, []byte("BM6\x00\x00\x00\x00\x00\x00\x006\x00\x00\x00(\x00\x00\x00"+strings.Repeat("\x00", 8)+"\x01\x00\x18"+strings.Repeat("\x00", 25)), llm.Info{}, media.ErrBroken, "no pixels")
	wantRefusal(t, save(t, "gif", quarters(2001, 2)), taking("image/gif"), media.ErrUnsupported, "does not take PNG or JPEG")
	wantRefusal(t, good, taking(), media.ErrUnsupported, "test/model does not take image/png, only text")
}

func TestLoadTakesTheTypeFromTheBytes(t *testing.T) {
	path := filepath.Join(t.TempDir(), "photo.png")
	if err := os.WriteFile(path, save(t, "jpeg", quarters(8, 8)), 0o600); err != nil {
		t.Fatal(err)
	}
	if item, err := media.Load(path); err != nil || item.Type != "image/jpeg" || item.Name != "photo.png" {
		t.Errorf("got %+v, %v", item, err)
	}
	if err := os.Truncate(path, 300e6); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]error{path: media.ErrTooLarge, filepath.Dir(path): media.ErrUnsupported, path + "x": os.ErrNotExist} {
		if _, err := media.Load(path); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", path, err, want)
		}
	}
}

func FuzzConvert(f *testing.F) {
	for _, format := range []string{"gif", "bmp", "tiff"} {
		f.Add(save(f, format, quarters(4, 4)))
	}
	for _, data := range append(turned(f, 6), pdf(2, true), pdf(2, false), scan(3, 1),
		[]byte("RIFF\x30\x00\x00\x00WEBPANMF\x24\x00\x00\x00xxxyyywwwhhhtttfALPH\x00\x00\x00\x00")) {
		f.Add(data)
	}
	info := taking("image/png", "application/pdf")
	f.Setenv("PATH", "") // no ffmpeg
	f.Fuzz(func(t *testing.T, data []byte) {
		items, err := media.Convert(t.Context(), &llm.Media{Data: data}, info)
		if err == nil && (len(items) == 0 || !bytes.Equal(convert(t, items[0].Data, info)[0].Data, items[0].Data)) {
			t.Error("the result is not fine as it is")
		}
	})
}

// BenchmarkPhoto converts a JPEG of 24 megapixels and about 20 MB.
func BenchmarkPhoto(b *testing.B) {
	data := save(b, "jpeg", noise(6000, 4000))
	b.ReportAllocs()
	for b.Loop() {
		convert(b, data, llm.Info{})
	}
	b.ReportMetric(float64(len(data))/1e6, "MB-in")
}

func TestADamagedOptionalChunkIsDroppedFromAPNG(t *testing.T) {
	var sound bytes.Buffer
	_ = png.Encode(&sound, quarters(8, 8)) // a buffer can't fail
	const afterHeader = 33
	damaged := slices.Insert(slices.Clone(sound.Bytes()), afterHeader, []byte("\x00\x00\x00\x03tEXta\x00b\x00\x00\x00\x00")...)
	if items := convert(t, damaged, llm.Info{}); !bytes.Equal(items[0].Data, sound.Bytes()) {
		t.Errorf("got %d bytes, want the %d of the sound file", len(items[0].Data), sound.Len())
	}
}
