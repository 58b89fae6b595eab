//go:build unix

package journal_test

import (
	"bufio"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/rein/rein/journal"
)

// child returns a command that runs the calling test again on this folder.
func child(t *testing.T, root string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), "JOURNAL_DIR="+root)
	return cmd
}

func TestAKilledHolderLosesNothingAndFreesItsSession(t *testing.T) {
	if root := os.Getenv("JOURNAL_DIR"); root != "" {
		lease := hold(t, journal.NewDir(root), "a")
		survivor := exec.Command("sleep", "30") // must not inherit the lock
		must(t, survivor.Start())
		fmt.Println(survivor.Process.Pid)
		for seq := int64(1); seq < 200; seq++ {
			must(t, lease.Append(t.Context(), false, entry(seq, 100_000)))
			fmt.Println(seq)
		}
		time.Sleep(time.Minute)
	}
	root := t.TempDir()
	store, cmd := journal.NewDir(root), child(t, root)
	pipe, err := cmd.StdoutPipe()
	must(t, errors.Join(err, cmd.Start()))
	var survivor int
	var acked int64
	out := bufio.NewReader(pipe)
	_, err = fmt.Fscan(out, &survivor, &acked)
	must(t, err)
	defer func() { _ = syscall.Kill(survivor, syscall.SIGKILL) }()
	if _, err := store.Hold(t.Context(), journal.Header{ID: "a"}, journal.MustExist); !errors.Is(err, journal.ErrBusy) {
		t.Errorf("while the holder lives: %v", err)
	}
	for err = cmd.Process.Kill(); err == nil; {
		_, err = fmt.Fscan(out, &acked)
	}
	_ = cmd.Wait()
	hold(t, store, "a")
	if _, n, err := read(store, "a"); err != nil || n < acked {
		t.Fatalf("%d entries were acknowledged; read %d, %v", acked, n, err)
	}
}

func TestAFullDiskLosesNothingAcknowledged(t *testing.T) {
	if root := os.Getenv("JOURNAL_DIR"); root != "" {
		lease := hold(t, journal.NewDir(root), "a")
		must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 3500, Max: 3500}))
		must(t, lease.Append(t.Context(), true, entry(1, 1000), entry(2, 1000), entry(3, 1000)))
		for _, err := range []error{
			lease.PutBlob(t.Context(), "b", make([]byte, 5000)),
			lease.Append(t.Context(), true, entry(4, 1000)), lease.Append(t.Context(), true),
		} {
			if !errors.Is(err, syscall.EFBIG) {
				t.Errorf("got %v", err)
			}
		}
		return
	}
	root := t.TempDir()
	if out, err := child(t, root).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	store := journal.NewDir(root)
	must(t, hold(t, store, "a").Append(t.Context(), true, entry(4, 0)))
	if _, n, err := read(store, "a"); err != nil || n != 4 {
		t.Errorf("read %d, %v", n, err)
	}
	if _, err := store.Blob(t.Context(), "a", "b"); !errors.Is(err, journal.ErrNotFound) {
		t.Errorf("half a blob was kept: %v", err)
	}
}

func TestAppendingToADeletedFileFails(t *testing.T) {
	store, path := stored(t, "a", head)
	lease := hold(t, store, "a")
	must(t, os.Remove(path))
	if err := lease.Append(t.Context(), false, entry(1, 0)); !errors.Is(err, journal.ErrLost) {
		t.Fatalf("got %v", err)
	}
}

func TestOnlyTheUserCanReadAStore(t *testing.T) {
	root := filepath.Join(t.TempDir(), "sessions")
	store := journal.NewDir(root)
	must(t, errors.Join(hold(t, store, "a").PutBlob(t.Context(), "b", nil), store.Post(t.Context(), "a", nil)))
	must(t, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode()&0o077 != 0 {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
		return err
	}))
}
