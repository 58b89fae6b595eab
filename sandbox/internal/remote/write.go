package remote

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"sync"
	"time"
)

const (
	// inlineBytes of content fit in a script, which is limited to 128 KiB.
	inlineBytes  = 48 << 10
	writeTimeout = 30 * time.Minute
)

// store takes stdin as the new file only if it ends with the mark, so an upload
// that was cut off changes nothing.
const store = `[ ! -e "$real" ] || [ -f "$real" ] || exit %[1]d
mode=%[2]o; [ $mode != 0 ] || mode=$(stat -c %%a "$real" 2>/dev/null || echo 644)
umask 022; mkdir -p "${real%%/*}" || exit 1
temp=${real%%/*}/.rein-%[3]s; trap 'rm -f "$temp"' EXIT; umask 077
cat > "$temp" && [ "$(tail -c %[4]d "$temp")" = %[3]s ] &&
dd if=/dev/null of="$temp" bs=1 seek=$(($(stat -c %%s "$temp") - %[4]d)) conv=fsync && chmod $mode "$temp" && mv -f "$temp" "$real"`

// WriteFile replaces a file in one step.
func (b *Box) WriteFile(ctx context.Context, name string, content io.Reader, perm fs.FileMode) error {
	return named("write", name, func() error {
		mark := rand.Text()
		script := b.resolve(name) + fmt.Sprintf(store, statusSpecial, perm.Perm(), mark, len(mark))
		content := io.MultiReader(content, strings.NewReader(mark))
		head, err := io.ReadAll(io.LimitReader(content, inlineBytes))
		if err != nil {
			return err
		} else if len(head) < inlineBytes {
			_, err := b.query(ctx, fmt.Sprintf("echo %s | base64 -d | (%s\n)", base64.StdEncoding.EncodeToString(head), script))
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, writeTimeout)
		defer cancel()
		src := &source{from: io.MultiReader(bytes.NewReader(head), content)}
		_, err = b.once(ctx, script, src)
		if broke := src.close(); broke != nil {
			return broke
		}
		return err
	})
}

// A source ends quietly when it breaks, so that the script can clean up, and
// leaves the caller's reader alone once it is closed.
type source struct {
	mu   sync.Mutex
	from io.Reader
	err  error
}

func (s *source) Read(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.from == nil {
		return 0, io.EOF
	}
	n, err := s.from.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		s.from, s.err, err = nil, err, io.EOF
	}
	return n, err
}

func (s *source) close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.from = nil
	return s.err
}
