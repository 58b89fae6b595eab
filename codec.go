package rein

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"iter"
	"reflect"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"

	"github.com/rein/rein/journal"
	"github.com/rein/rein/llm"
)

// inlineMedia is the most bytes of media that stand in a journal's line.
const inlineMedia = 16 << 10

var jsonForm = json.JoinOptions(jsonv1.FormatDurationAsNano(true), jsontext.AllowInvalidUTF8(true), json.Deterministic(true))

func decodeValue(data []byte, into any) error { return json.Unmarshal(data, into, jsonForm) }

// encodeValue encodes a user's value by the rules of encoding/json, but leaves <, > and & readable.
func encodeValue(v any) ([]byte, error) {
	return json.Marshal(v, jsonv1.DefaultOptionsV1(), jsontext.EscapeForHTML(false))
}

// ParseEvent reads an event's JSON form.
func ParseEvent(data []byte) (Event, error) { return parseEvent(data, jsonForm) }

func parseEvent(data []byte, opts json.Options) (Event, error) {
	kind, err := eventKind(data)
	if err != nil {
		return nil, err
	}
	if kind == "child" {
		var wrapped struct {
			Child
			Inner jsontext.Value `json:"event"`
		}
		if err = json.Unmarshal(data, &wrapped, opts); err == nil {
			wrapped.Event, err = parseEvent(wrapped.Inner, opts)
		}
		return &wrapped.Child, err
	}
	for _, known := range eventTypes {
		if known.kind() == kind {
			ev := reflect.New(reflect.TypeOf(known).Elem()).Interface().(Event)
			return ev, json.Unmarshal(data, ev, opts)
		}
	}
	return nil, fmt.Errorf("unknown event type %.40q", kind)
}

// eventKind finds the type without parsing the whole event, where it stands second as we write it.
func eventKind(data []byte) (string, error) {
	if rest, ok := bytes.CutPrefix(data, []byte(`{"seq":`)); ok {
		if rest, ok = bytes.CutPrefix(bytes.TrimLeft(rest, "0123456789"), []byte(`,"type":"`)); ok {
			kind, _, _ := bytes.Cut(rest, []byte(`"`))
			return string(kind), nil
		}
	}
	var head Meta
	err := json.Unmarshal(data, &head)
	return head.Type, err
}

// clone returns a shallow copy of an event.
func clone(ev Event) Event {
	value := reflect.New(reflect.TypeOf(ev).Elem())
	value.Elem().Set(reflect.ValueOf(ev).Elem())
	return value.Interface().(Event)
}

// storedMedia is media in a journal: small data inline, large data as a blob.
type storedMedia struct {
	Type string `json:"type"`
	Name string `json:"name,omitzero"`
	Data []byte `json:"data,omitzero"`
	Blob string `json:"blob,omitzero"`
}

func blobName(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

// A writer appends events to a held journal.
type writer struct {
	journal.Lease
	opts json.Options
}

func newWriter(ctx context.Context, lease journal.Lease) *writer {
	return &writer{lease, json.JoinOptions(jsonForm, json.WithMarshalers(json.MarshalToFunc(func(enc *jsontext.Encoder, m *llm.Media) error {
		stored := storedMedia{Type: m.Type, Name: m.Name, Data: m.Data}
		if len(m.Data) > inlineMedia {
			stored.Data, stored.Blob = nil, blobName(m.Data)
			if err := lease.PutBlob(ctx, stored.Blob, m.Data); err != nil {
				return err
			}
		}
		return json.MarshalEncode(enc, stored)
	})))}
}

func (w *writer) write(ctx context.Context, sync bool, events []Event) error {
	entries := make([]journal.Entry, len(events))
	for i, ev := range events {
		data, err := json.Marshal(ev, w.opts)
		if err != nil {
			return err
		}
		entries[i] = journal.Entry{Seq: ev.Head().Seq, Data: data}
	}
	return w.Append(ctx, sync, entries...)
}

// decode turns a stored session's entries into events.
func (st Stored) decode(ctx context.Context, entries iter.Seq2[journal.Entry, error]) iter.Seq2[Event, error] {
	var blobErr error
	opts := json.JoinOptions(jsonForm, json.WithUnmarshalers(json.UnmarshalFromFunc(func(dec *jsontext.Decoder, m *llm.Media) error {
		var stored storedMedia
		if err := json.UnmarshalDecode(dec, &stored); err != nil {
			return err
		}
		if stored.Blob != "" {
			stored.Data, blobErr = st.Store.Blob(ctx, st.ID, stored.Blob)
		}
		*m = llm.Media{Type: stored.Type, Name: stored.Name, Data: stored.Data}
		return blobErr
	})))
	return func(yield func(Event, error) bool) {
		for entry, err := range entries {
			var ev Event
			if err == nil {
				if ev, err = parseEvent(entry.Data, opts); err != nil && (blobErr == nil || errors.Is(blobErr, journal.ErrNotFound)) {
					err = st.damaged(entry.Seq, err)
				}
			}
			if !yield(ev, err) || err != nil {
				return
			}
		}
	}
}

func (st Stored) damaged(seq int64, cause error) error {
	return fmt.Errorf("%w: session %s, entry %d (line %d): %v", journal.ErrDamaged, st.ID, seq, seq+1, cause) //nolint:errorlint // a missing blob is not a missing session
}
