package web

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/JohannesKaufmann/dom"
	"github.com/JohannesKaufmann/html-to-markdown/v2/converter"
	"github.com/JohannesKaufmann/html-to-markdown/v2/plugin/base"
	"github.com/JohannesKaufmann/html-to-markdown/v2/plugin/commonmark"
	"github.com/JohannesKaufmann/html-to-markdown/v2/plugin/strikethrough"
	"golang.org/x/net/html"
	"golang.org/x/net/html/charset"

	"github.com/rein/rein"
	"github.com/rein/rein/internal/clip"
	"github.com/rein/rein/llm"
	"github.com/rein/rein/tools/internal/document"
)

// maxText bounds the HTML that is converted, and the text that is taken from a document.
const maxText = 5 << 20

var cutNote = fmt.Sprintf("\n[The rest, past %d MB, is left out: download it with a shell command.]", maxText>>20)

// convert turns a response into what the model gets.
func (t Toolset) convert(ctx context.Context, body []byte, contentType string, from *url.URL) (*rein.Output, error) {
	sniffed := http.DetectContentType(body)
	declared := strings.ToLower(cmp.Or(contentType, sniffed))
	switch {
	case sniffed == "application/pdf" || sniffed == "application/zip":
		var text boundedText
		var err error
		if sniffed == "application/pdf" {
			err = document.PDF{CacheDir: t.CacheDir}.Text(ctx, body, &text)
		} else {
			err = document.Office(ctx, bytes.NewReader(body), int64(len(body)), &text)
		}
		if len(text) >= maxText {
			return &rein.Output{Text: string(text) + cutNote}, nil
		}
		return &rein.Output{Text: string(text)}, err
	case strings.HasPrefix(sniffed, "image/") && !strings.HasPrefix(declared, "text/"):
		return &rein.Output{Text: "An image.", Media: []*llm.Media{{Type: sniffed, Name: path.Base(from.Path), Data: body}}}, nil
	}
	// The library looks at only the first 1,024 bytes for UTF-8 that nothing declares.
	if enc, _, certain := charset.DetermineEncoding(body, contentType); certain || !utf8.Valid(body) {
		body, _ = enc.NewDecoder().Bytes(body) // a decoder replaces what it can't read
	}
	if bytes.IndexByte(body[:min(len(body), 512)], 0) >= 0 {
		return nil, fmt.Errorf("it is %.100s, and not text: download it with a shell command", declared)
	}
	text, note := strings.TrimPrefix(string(body), "\ufeff"), ""
	if len(text) > maxText {
		text, note = clip.Head(text, maxText), cutNote
	}
	if strings.Contains(declared, "html") {
		var err error
		if text, err = markdown(ctx, text, from); err != nil {
			return nil, fmt.Errorf("the page can't be read: %w", err)
		}
	}
	return &rein.Output{Text: cmp.Or(text, "(empty)") + note}, nil
}

// boundedText stops a document's reader when it has enough.
type boundedText []byte

func (b *boundedText) Write(p []byte) (int, error) {
	if len(*b) >= maxText {
		return 0, io.ErrShortWrite
	}
	*b = append(*b, p...)
	return len(p), nil
}

// markdown drops only what a page itself marks as not its content. Guessing at
// "the article" would lose the tables and lists that are often the point.
func markdown(ctx context.Context, source string, from *url.URL) (string, error) {
	doc, err := html.Parse(strings.NewReader(source))
	if err != nil {
		return "", err
	}
	var title string
	var mains, clutter []*html.Node
	for n := range doc.Descendants() {
		if n.Type != html.ElementNode {
			continue
		}
		attr := func(name string) string { return dom.GetAttributeOr(n, name, "") }
		hidden, isHidden := dom.GetAttribute(n, "hidden")
		switch {
		case n.Data == "title" && n.Namespace == "" && title == "":
			title = strings.Join(strings.Fields(dom.CollectText(n)), " ")
		case n.Data == "base":
			if u, err := from.Parse(attr("href")); err == nil {
				from = u
			}
		case isHidden && hidden != "until-found", attr("role") == "navigation",
			slices.Contains([]string{"nav", "svg", "template", "select", "dialog"}, n.Data),
			n.Data == "img" && (attr("alt") == "" || strings.HasPrefix(attr("src"), "data:")):
			clutter = append(clutter, n)
		case indents(n) && depth(n) > maxIndent:
			n.Data = "div" // each level would lengthen every line inside it
		case n.Data == "main" || attr("role") == "main":
			mains = append(mains, n)
		}
	}
	for _, n := range clutter {
		dom.RemoveNode(n)
	}
	if len(mains) == 1 && strings.TrimSpace(dom.CollectText(mains[0])) != "" {
		doc = mains[0]
	}
	conv := converter.NewConverter(converter.WithEscapeMode(converter.EscapeModeDisabled),
		converter.WithPlugins(base.NewBasePlugin(), commonmark.NewCommonmarkPlugin(), strikethrough.NewStrikethroughPlugin()))
	conv.Register.RendererFor("table", converter.TagTypeBlock, renderTable, converter.PriorityEarly)
	conv.Register.RendererFor("sup", converter.TagTypeInline, renderRaised, converter.PriorityEarly)
	conv.Register.TagType("td", converter.TagTypeBlock, converter.PriorityEarly)
	conv.Register.TagType("th", converter.TagTypeBlock, converter.PriorityEarly)
	out, err := conv.ConvertNode(doc, converter.WithContext(ctx), converter.WithDomain(from.String()))
	text := cmp.Or(strings.TrimSpace(string(out)), "(The page has no text. It may need JavaScript: try another source.)")
	if title != "" {
		text = "Title: " + title + "\n\n" + text
	}
	return text, cmp.Or(err, ctx.Err())
}

const maxIndent = 8

func indents(n *html.Node) bool { return n.Data == "blockquote" || n.Data == "ul" || n.Data == "ol" }

func depth(n *html.Node) (levels int) {
	for parent := range n.Ancestors() {
		if indents(parent) {
			levels++
		}
	}
	return levels
}
