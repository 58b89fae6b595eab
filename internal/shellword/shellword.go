// Package shellword keeps text from acting in a script.
package shellword

import "strings"

// Quote makes text one word for a POSIX shell.
func Quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
