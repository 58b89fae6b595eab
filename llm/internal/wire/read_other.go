//go:build !linux || race

package wire

import (
	"io"
	"net"
)

func quietReader(conn net.Conn) io.Reader { return conn }
