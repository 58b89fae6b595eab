package web

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"code.dny.dev/ssrf"
)

var errPrivate = errors.New("web_fetch reaches only public addresses")

// guardedDial resolves a name once and dials the very address that it checked,
// so a name that changes its answer gains nothing.
func (t Toolset) guardedDial(ctx context.Context, network, address string) (net.Conn, error) {
	lookup, dial := t.lookup, t.dial
	if dial == nil {
		lookup, dial = net.DefaultResolver.LookupNetIP, new(net.Dialer).DialContext
	}
	ctx, cancel := context.WithTimeout(ctx, t.Timeout) // a transport lets a dial outlive its request
	defer cancel()
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	addrs, err := lookup(ctx, "ip", host)
	if err != nil {
		return nil, err
	}
	guard := ssrf.New()
	addrs = slices.DeleteFunc(addrs, func(addr netip.Addr) bool {
		addr = addr.Unmap().WithZone("")
		return guard.SafeAddr(addr) != nil && !slices.ContainsFunc(t.AllowPrivate, func(p netip.Prefix) bool { return p.Contains(addr) })
	})
	// IPv6 is the one that networks drop without a word.
	slices.SortStableFunc(addrs, func(a, b netip.Addr) int { return a.Unmap().BitLen() - b.Unmap().BitLen() })
	err = fmt.Errorf("%s is a private or local address, and %w", host, errPrivate)
	for i, addr := range addrs {
		attempt, cancel := context.WithTimeout(ctx, t.Timeout/time.Duration(min(len(addrs)-i, 4)))
		var conn net.Conn
		conn, err = dial(attempt, network, net.JoinHostPort(addr.Unmap().String(), port))
		if cancel(); err == nil {
			return conn, nil
		}
	}
	return nil, err
}
