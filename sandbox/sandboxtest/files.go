package sandboxtest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing/fstest"
	"testing/iotest"
	"time"

	"github.com/rein/rein/sandbox"
)

func (s suite) read(name string) string {
	s.Helper()
	data, err := fs.ReadFile(s.box.Files(s.Context()), name)
	s.is(err, nil)
	return string(data)
}

func (s suite) write(name, content string, perm fs.FileMode) error {
	return s.box.WriteFile(s.Context(), name, strings.NewReader(content), perm)
}

func (s suite) refused(name string) {
	s.Helper()
	if data, err := fs.ReadFile(s.box.Files(s.Context()), name); err == nil {
		s.Errorf("%q was read: %q", name, data)
	}
	if s.write(name, "changed", 0) == nil {
		s.Errorf("%q was written", name)
	}
}

func (s suite) files() {
	binary := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(binary)
	want := map[string]string{"a/b/data.bin": string(binary), ".empty": "", "-rf": "dash\r\n", "a/it's $(é) *\n/..x\n": "odd"}
	for name, content := range want {
		s.is(s.write(name, content, 0), nil)
	}
	s.sh("cp a/b/data.bin copy")
	want["copy"] = string(binary)

	files := s.box.Files(s.Context())
	s.is(fs.WalkDir(files, ".", func(name string, d fs.DirEntry, err error) error {
		if s.is(err, nil); !d.IsDir() {
			info, err := d.Info()
			s.is(err, nil)
			content, ok := want[name]
			s.equal(fmt.Sprint(name, ok, info.Size(), info.Mode().IsRegular(), time.Since(info.ModTime()).Abs() < time.Hour), fmt.Sprint(name, true, len(content), true, true))
			s.equal(s.read(name), content)
			delete(want, name)
		}
		return nil
	}), nil)
	s.equal(len(want), 0)

	file, err := files.Open("copy")
	s.is(err, nil)
	piece := make([]byte, 300_000)
	for _, offset := range []int64{700_001, 10} {
		_, err = file.(io.Seeker).Seek(offset, io.SeekStart)
		s.is(err, nil)
		_, err = io.ReadFull(file, piece)
		s.is(err, nil)
		s.equal(string(piece), string(binary[offset:][:len(piece)]))
	}
	s.is(file.Close(), nil)
	for _, name := range []string{"absent", "absent/file"} {
		_, err = files.Open(name)
		s.is(err, fs.ErrNotExist)
		_, err = fs.Stat(files, name)
		s.is(err, fs.ErrNotExist)
	}
	// A name that is not UTF-8, as old archives hold, must not spoil its folder. Some disks refuse it.
	s.sh(`mkdir old; touch old/a; touch "old/$(printf 'caf\351')" || touch old/b`)
	entries, err := fs.ReadDir(files, "old")
	s.is(err, nil)
	s.equal(len(entries), 2)
	s.sh("mkfifo pipe")
	for _, name := range []string{"pipe", "a", ".", "copy/x", "", "../x", "a/../copy", s.box.Info().Dir + "/copy", "copy\x00"} {
		s.refused(name)
	}
	ctx, cancel := context.WithCancel(s.Context())
	cancel()
	_, err = s.box.Files(ctx).Open("copy")
	s.is(err, context.Canceled)
}

func (s suite) writes() {
	for _, step := range [][2]fs.FileMode{{0, 0o644}, {0o775, 0o775}, {0, 0o775}, {0o400, 0o400}, {0, 0o400}} {
		s.is(s.write("file", "old", step[0]), nil)
		info, err := fs.Stat(s.box.Files(s.Context()), "file")
		s.is(err, nil)
		s.equal(info.Mode(), step[1])
	}
	broken := errors.New("the source broke")
	for _, half := range []string{"half", strings.Repeat("half", 100_000)} {
		s.is(s.box.WriteFile(s.Context(), "file", io.MultiReader(strings.NewReader(half), iotest.ErrReader(broken)), 0), broken)
	}
	if s.write("file/under", strings.Repeat("unread", 500_000), 0) == nil {
		s.Error("a file was used as a folder")
	}
	s.equal(s.sh("cat file; ls -A"), "oldfile\n")
	s.is(s.write("dir/sub/other", "more", 0), nil)
	s.is(fstest.TestFS(s.box.Files(s.Context()), "file", "dir/sub/other"), nil)
}

func (s suite) links() {
	s.sh(`mkdir dir; echo inside > dir/file; ln -s dir/file near; ln -s "$PWD/dir" far; ln -s loop loop
		echo outside > "$HOME/file"; ln -s "$HOME/file" live; ln -s "$HOME/new" dangling; ln -s "$HOME" out; ln -s .. up`)
	s.equal(s.read("near")+s.read("far/file"), "inside\ninside\n")
	s.is(s.write("near", "through\n", 0), nil)
	for _, name := range []string{"live", "dangling", "out/file", "out/sub/new", "up/new", "loop"} {
		s.refused(name)
	}
	s.equal(s.sh(`cat dir/file "$HOME/file"; [ -L near ] && [ ! -e "$HOME/new" ] && [ ! -e "$HOME/sub" ]`), "through\noutside\n")

	files := s.box.Files(s.Context())
	if _, err := fs.ReadDir(files, "out"); err == nil {
		s.Error("a folder outside was listed")
	}
	entries, err := fs.ReadDir(files, ".")
	s.is(err, nil)
	for _, e := range entries {
		s.equal(e.Type() == fs.ModeSymlink, e.Name() != "dir")
	}
	info, err := fs.Lstat(files, "live")
	s.is(err, nil)
	target, err := fs.ReadLink(files, "near")
	s.is(err, nil)
	s.equal(fmt.Sprint(info.Mode().Type(), target), fmt.Sprint(fs.ModeSymlink, "dir/file"))
}

func (s suite) confinement() {
	s.equal(strings.Contains(s.sh("env"), secret), false)
	if !s.box.Info().Confined {
		return
	}
	s.equal(s.box.Info().Network, false)
	host := s.TempDir()
	s.is(os.WriteFile(filepath.Join(host, "key"), []byte(secret), 0o600), nil)
	other := create(s.T, s.open)
	s.is(other.write("key", secret, 0), nil)
	server, err := net.Listen("tcp", "127.0.0.1:0")
	s.is(err, nil)
	defer server.Close()

	out, _, err := s.exec(sandbox.Command{
		Script: `cat "$HOST/key" "$OTHER/key"; touch "$HOST/new"; echo > "$HOST/key"
			bash -c "echo > /dev/tcp/127.0.0.1/$PORT"; nc -w 1 127.0.0.1 "$PORT"; echo done`,
		Env: map[string]string{"HOST": host, "OTHER": other.box.Info().Dir, "PORT": fmt.Sprint(server.Addr().(*net.TCPAddr).Port)},
	})
	s.is(err, nil)
	if strings.Contains(out, secret) || !strings.HasSuffix(out, "done\n") {
		s.Errorf("the command printed %q", out)
	}
	entries, _ := os.ReadDir(host)
	key, _ := os.ReadFile(filepath.Join(host, "key"))
	s.equal(fmt.Sprint(len(entries), string(key)), "1"+secret)
	s.is(server.(*net.TCPListener).SetDeadline(time.Now().Add(20*time.Millisecond)), nil)
	_, err = server.Accept()
	s.is(err, os.ErrDeadlineExceeded)
}
