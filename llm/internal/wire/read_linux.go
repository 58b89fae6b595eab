//go:build !race

package wire

import (
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"
)

// quietReader reads a socket without telling the scheduler, which is sound because the
// read can't block. Told of it, an idle runtime wakes its monitor thread for each delta.
// The race detector needs the ordinary call, to see that a read follows a write.
func quietReader(conn net.Conn) io.Reader {
	raw, err := conn.(syscall.Conn).SyscallConn()
	if err != nil {
		return conn
	}
	r := &rawReader{raw: raw}
	r.try = r.once
	return r
}

// A rawReader serves one Read at a time, as net/http and crypto/tls call it.
type rawReader struct {
	raw   syscall.RawConn
	try   func(fd uintptr) bool
	p     []byte
	n     uintptr
	errno syscall.Errno
}

func (r *rawReader) once(fd uintptr) (done bool) {
	for r.errno = syscall.EINTR; r.errno == syscall.EINTR; {
		r.n, _, r.errno = syscall.RawSyscall(syscall.SYS_READ, fd, uintptr(unsafe.Pointer(unsafe.SliceData(r.p))), uintptr(len(r.p)))
	}
	return r.errno != syscall.EAGAIN
}

func (r *rawReader) Read(p []byte) (int, error) {
	r.p = p
	err := r.raw.Read(r.try)
	switch r.p = nil; {
	case err != nil:
		return 0, err
	case r.errno != 0:
		return 0, &net.OpError{Op: "read", Net: "tcp", Err: os.NewSyscallError("read", r.errno)}
	case r.n == 0 && len(p) > 0:
		return 0, io.EOF
	}
	return int(r.n), nil
}
