package server

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"

	"github.com/rein/rein/internal/clip"
)

// maxPiece bounds a delta, and the copy of any text or media that a client which stalls can hold.
const maxPiece = 32 << 10

type object = map[string]any

var jsonForm = json.JoinOptions(jsonv1.FormatDurationAsNano(true), jsontext.AllowInvalidUTF8(true), json.Deterministic(true))

// gap stands in an outline for each long string. Nobody outside can guess it.
var gap = rand.Text()

// An output is the body of a response. A client that stops reading blocks only its
// own request, and only for messageTimeout. The first error is final.
type output struct {
	w     http.ResponseWriter
	renew time.Time // when the deadline is next put off
	err   error

	form json.Options
	long []any // a string or a []byte for each gap
}

func (o *output) put(data []byte) {
	if o.err != nil {
		return
	}
	if now := time.Now(); now.After(o.renew) {
		o.renew = now.Add(time.Second)
		_ = http.NewResponseController(o.w).SetWriteDeadline(now.Add(messageTimeout)) // the host's wrapper may have no deadlines
	}
	_, o.err = o.w.Write(data)
}

// outline encodes v for fill. Long text and media stay in v, which all clients share.
func (o *output) outline(v any) ([]byte, error) {
	if o.form == nil {
		o.form = json.JoinOptions(jsonForm, json.WithMarshalers(json.JoinMarshalers(setAside[string](o), setAside[[]byte](o))))
	}
	return json.Marshal(v, o.form)
}

func setAside[T string | []byte](o *output) *json.Marshalers {
	return json.MarshalToFunc(func(enc *jsontext.Encoder, value T) error {
		if len(value) <= maxPiece {
			return errors.ErrUnsupported
		}
		o.long = append(o.long, value)
		return enc.WriteToken(jsontext.String(gap))
	})
}

// fill writes an outline, and encodes what belongs in its gaps a piece at a time.
func (o *output) fill(outline []byte) {
	var before, piece []byte
	for _, long := range o.long {
		before, outline, _ = bytes.Cut(outline, []byte(gap))
		o.put(before)
		data, _ := long.([]byte)
		for part := range slices.Chunk(data, maxPiece/4*3) { // whole groups, so only the last is padded
			piece = base64.StdEncoding.AppendEncode(piece[:0], part)
			o.put(piece)
		}
		for text, _ := long.(string); text != ""; {
			head := clip.Head(text, maxPiece)
			piece, _ = jsontext.AppendQuote(piece[:0], head) // it mends what is not UTF-8
			o.put(piece[1 : len(piece)-1])
			text = text[len(head):]
		}
	}
	o.put(outline)
	o.long = nil
}

func reply(w http.ResponseWriter, status int, v any) error {
	out := &output{w: w}
	outline, err := out.outline(v)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	if _, isProblem := v.(*problem); isProblem {
		w.Header().Set("Content-Type", "application/problem+json")
	}
	w.WriteHeader(status)
	out.fill(append(outline, '\n')) // a client that has gone needs no error
	return nil
}

// done answers with no content, unless there is an error.
func (r *request) done(err error) error {
	if err == nil {
		r.w.WriteHeader(http.StatusNoContent)
	}
	return err
}
