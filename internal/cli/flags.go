package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

// What can be said of a flag.
const (
	isPath   = "path"     // it is stored as an absolute path
	once     = "once"     // it is not stored
	positive = "positive" // to the library 0 means the default or no limit, which is not what someone who types it wants
)

func mark(set *pflag.FlagSet, what string, names ...string) {
	for _, name := range names {
		_ = set.SetAnnotation(name, what, []string{"true"}) // the name is that of a flag just made
	}
}

func checkPositive(set *pflag.FlagSet) (err error) {
	set.Visit(func(f *pflag.Flag) {
		// The value is a number or a time, and the other reading gives 0.
		number, _ := strconv.ParseFloat(f.Value.String(), 64)
		span, _ := time.ParseDuration(f.Value.String())
		if ok := number > 0 || span > 0; !ok && f.Annotations[positive] != nil {
			err = fmt.Errorf("--%s must be more than 0", f.Name)
		}
	})
	return err
}

// flagValues are flags apart from a command line, by name. A session stores its own as JSON.
type flagValues map[string][]string

// givenIn returns the flags of a set that have been given.
func givenIn(set *pflag.FlagSet) flagValues {
	given := flagValues{}
	set.VisitAll(func(f *pflag.Flag) {
		if list, ok := f.Value.(pflag.SliceValue); ok && f.Changed {
			given[f.Name] = slices.Clone(list.GetSlice())
		} else if f.Changed {
			given[f.Name] = []string{f.Value.String()}
		}
	})
	return given
}

// parseFlags reads what [flagValues.String] wrote. It gives nil for no text.
func parseFlags(text string) (flags flagValues, err error) {
	if text != "" {
		err = json.Unmarshal([]byte(text), &flags)
	}
	return flags, err
}

func (flags flagValues) String() string {
	data, _ := json.Marshal(flags) // strings always encode
	return string(data)
}

// one returns the value of a flag that is no list, or "".
func (flags flagValues) one(name string) string { return strings.Join(flags[name], "") }

// giveTo sets these flags in a set, as if they had been typed.
func (flags flagValues) giveTo(set *pflag.FlagSet) (err error) {
	for name, values := range flags {
		f := set.Lookup(name)
		if f == nil {
			return fmt.Errorf("this release lacks --%s", name)
		}
		if list, ok := f.Value.(pflag.SliceValue); ok {
			err = list.Replace(slices.Clone(values))
		} else {
			err = f.Value.Set(flags.one(name))
		}
		if err != nil {
			return fmt.Errorf("--%s: %w", name, err)
		}
		f.Changed = true
	}
	return nil
}

// absolute returns a path in full. No path stays none.
func absolute(path string) string {
	if abs, err := filepath.Abs(path); err == nil && path != "" {
		return abs
	}
	return path
}

// sameFolder reports whether two paths lead to one place, or are both none.
func sameFolder(a, b string) bool {
	one, _ := os.Stat(a)
	other, _ := os.Stat(b)
	return absolute(a) == absolute(b) || os.SameFile(one, other)
}
