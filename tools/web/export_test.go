package web

import (
	"context"
	"net"
	"net/netip"
)

// Stubbed returns the toolset with another resolver and dialler.
func (t Toolset) Stubbed(lookup func(context.Context, string, string) ([]netip.Addr, error), dial func(context.Context, string, string) (net.Conn, error)) Toolset {
	t.lookup, t.dial = lookup, dial
	return t
}
