// Package page bounds the work of a tool that gives long text in parts.
package page

import (
	"context"
	"io"

	"github.com/rein/rein"
)

// Bytes returns the size of a part that the session will not cut, with room for a note after it.
func Bytes(ctx context.Context) int {
	const noteBytes = 400
	limit := rein.CallFrom(ctx).PageBytes()
	return max(limit-noteBytes, limit/2, 1)
}

// Reader returns a reader that fails once ctx has ended.
func Reader(ctx context.Context, r io.Reader) io.Reader { return reader{ctx, r} }

type reader struct {
	ctx context.Context
	r   io.Reader
}

func (r reader) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.r.Read(p)
}
