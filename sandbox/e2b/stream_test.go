package e2b

import (
	"bytes"
	"testing"
)

func FuzzReadProcess(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x00\x24" + `{"event":{"data":{"stdout":"aGk="}}}` + "\x00\x00\x00\x00\x14" + `{"event":{"end":{}}}`))
	f.Fuzz(func(t *testing.T, stream []byte) {
		var out bytes.Buffer
		if status, err := readProcess(bytes.NewReader(stream), &out); (err == nil) != (status >= 0) || out.Len() > len(stream) {
			t.Errorf("status %d, %v, %d bytes", status, err, out.Len())
		}
	})
}
