// Package sdkcheck compares Rein's requests with what each vendor's official SDK
// sends for the same conversation. It is a module of its own, so that no user of
// Rein depends on those SDKs.
package sdkcheck
