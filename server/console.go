package server

import (
	"cmp"
	"embed"
	"net/http"
	"path"
)

//go:embed console/*.html console/*.css console/*.js console/*.svg
var console embed.FS

// consolePolicy lets the page load only itself, and forbids making markup of any string.
const consolePolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// serveConsole reports whether the path is a file of the console. None holds a secret.
func serveConsole(w http.ResponseWriter, r *http.Request) bool {
	name := cmp.Or(r.URL.Path[1:], "console/index.html")
	data, err := console.ReadFile(name)
	if err != nil || r.Method != http.MethodGet && r.Method != http.MethodHead {
		return false
	}
	// The system's table of types is not used: on Windows it may call a script plain text.
	types := map[string]string{".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
	w.Header().Set("Content-Type", types[path.Ext(name)]+"; charset=utf-8")
	w.Header().Set("Content-Security-Policy", consolePolicy)
	w.Header().Set("Referrer-Policy", "no-referrer")
	(&output{w: w}).put(data)
	return true
}
