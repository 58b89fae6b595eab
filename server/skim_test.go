package server_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"image"
	"image/png"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rein/rein/journal"
	"github.com/rein/rein/server"
)

// counting counts the blobs that are read.
type counting struct {
	journal.Store
	blobs *atomic.Int64
}

func (c counting) Blob(ctx context.Context, id, name string) ([]byte, error) {
	c.blobs.Add(1)
	return c.Store.Blob(ctx, id, name)
}

func TestDownloadAndNextAGUIMessageLoadNoEarlierMedia(t *testing.T) {
	noise := image.NewGray(image.Rect(0, 0, 200, 200))
	must(rand.NewChaCha8([32]byte{}).Read(noise.Pix))
	var picture bytes.Buffer
	is(t, "error", png.Encode(&picture, noise), nil)
	store := counting{journal.NewDir(t.TempDir()), new(atomic.Int64)}
	c := serve(t, withFiles(t, parrot(newGate())), server.Options{Store: store, Idle: time.Hour, Sweep: time.Hour})
	s := c.create()
	c.upload(202, s, `{"text":"see","media":[{"data":"`+base64.StdEncoding.EncodeToString(picture.Bytes())+`"}]}`, "a.txt", "A")
	c.until(s, "completed")
	store.blobs.Store(0)
	is(t, "file", c.do(200, "GET "+s+"/files/a.txt", "").body, "A")
	is(t, "text", spoken(c.do(200, "POST /v1/agui", thread(idOf(s), "more"))), "heard more")
	is(t, "blobs read", store.blobs.Load(), 0)
	c.transcript(s)
	is(t, "the transcript reads one", store.blobs.Load() > 0, true)
}

func TestWorkspaceIsFoundInALineMendedByHand(t *testing.T) {
	dir := t.TempDir()
	c := serve(t, withFiles(t, parrot(newGate())), server.Options{Store: journal.NewDir(dir), Idle: time.Millisecond})
	s := c.create()
	c.upload(202, s, `{"text":"go"}`, "a.txt", "A")
	c.until(s, "completed")
	eventually(t, "the session is let go", func() bool { return !c.held(s) })
	file := filepath.Join(dir, idOf(s), "journal.jsonl")
	sound := must(os.ReadFile(file))
	mend := func(with string) {
		is(t, "error", os.WriteFile(file, bytes.Replace(sound, []byte(`"type":"workspace"`), []byte(with), 1), 0o600), nil)
	}
	mend(` "type": "workspace"`)
	is(t, "file", c.do(200, "GET "+s+"/files/a.txt", "").body, "A")
	mend(`"type":"workspace",,`)
	c.do(500, "GET "+s+"/files/a.txt", "")
}
