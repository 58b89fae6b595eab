package media_test

import (
	"bytes"
	"context"
	"fmt"
	"image"
	"image/png"
	"log"

	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/media"
)

func ExampleConvert() {
	var wide bytes.Buffer
	if err := png.Encode(&wide, image.NewGray(image.Rect(0, 0, 4000, 100))); err != nil {
		log.Fatal(err)
	}
	items, err := media.Convert(context.Background(), &llm.Media{Data: wide.Bytes()}, llm.Info{Media: []string{"image/jpeg"}})
	if err != nil {
		log.Fatal(err)
	}
	size, _, _ := image.DecodeConfig(bytes.NewReader(items[0].Data))
	fmt.Println(items[0].Type, size.Width, size.Height)
	// Output: image/jpeg 2000 50
}
