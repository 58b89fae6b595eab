//go:build !amd64 && !arm64

package local

const setrlimitCall, renameatCall = noCall, noCall

var ipcCalls []uint32
