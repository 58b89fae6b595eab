package wire

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"io"
	"net"
	"net/http"
	"sync"
	"time"
)

// transport keeps enough idle connections for thousands of conversations.
var transport = sync.OnceValue(func() *http.Transport {
	dialer := &net.Dialer{Timeout: 30 * time.Second}
	return &http.Transport{
		Proxy: http.ProxyFromEnvironment,
		DialContext: func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := dialer.DialContext(ctx, network, addr)
			if err != nil {
				return nil, err
			}
			return &pooledConn{Conn: conn, reader: quietReader(conn)}, nil
		},
		ForceAttemptHTTP2:   true,
		HTTP2:               &http.HTTP2Config{SendPingTimeout: time.Minute},
		MaxIdleConnsPerHost: 4096,
		IdleConnTimeout:     90 * time.Second,
		TLSHandshakeTimeout: 15 * time.Second,
		DisableCompression:  true,
		WriteBufferSize:     1 << 10, // only headers pass through it
	}
})

// pooledConn sends a plain HTTP request in as few writes as it can. By itself,
// net/http sends the header alone, and allocates 32 KB to copy the body.
type pooledConn struct {
	net.Conn
	reader io.Reader
	header []byte // held back until its body comes
}

const maxWrite = 256 << 10

var copyBuffers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, 32<<10) }}

func (c *pooledConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

func (c *pooledConn) Write(p []byte) (int, error) {
	if len(c.header) > 0 {
		n, err := c.ReadFrom(bytes.NewReader(p))
		return int(n), err
	}
	if bytes.HasPrefix(p, []byte("POST ")) && bytes.HasSuffix(p, []byte("\r\n\r\n")) { // each of ours has a body
		c.header = append(c.header, p...)
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func (c *pooledConn) ReadFrom(r io.Reader) (int64, error) {
	w := copyBuffers.Get().(*bufio.Writer)
	if body, ok := r.(*io.LimitedReader); ok && int64(w.Size()) < min(body.N, maxWrite) {
		w = bufio.NewWriterSize(nil, int(min(2*body.N, maxWrite)))
	}
	defer copyBuffers.Put(w)
	w.Reset(struct{ io.Writer }{c.Conn})
	_, _ = w.Write(c.header) // the error stays with w
	c.header = c.header[:0]
	n, err := w.ReadFrom(r)
	return n, cmp.Or(err, w.Flush())
}
