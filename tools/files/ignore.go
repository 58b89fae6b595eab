package files

import (
	"io"
	"io/fs"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// An ignoreRule is one line of a .gitignore file.
type ignoreRule struct {
	match    func(string) bool
	skip     int  // the length of its file's folder, as a prefix of paths
	anchored bool // it matches the path below that folder, and not just the last part
	dirOnly  bool
	negated  bool
}

type ignoreRules []ignoreRule

// with adds the rules of a file that holds for the paths that start with prefix.
func (rules ignoreRules) with(fsys fs.FS, file, prefix string) ignoreRules {
	f, err := fsys.Open(file)
	if err != nil {
		return rules
	}
	defer f.Close()
	data, _ := io.ReadAll(io.LimitReader(f, 1<<20)) // as with git, a file that can't be read ignores nothing
	saved, _ := formOf(data, "")
	rules = slices.Clip(rules)
	for line := range strings.SplitSeq(withEnding(saved.decode(data), "\n"), "\n") {
		pattern := strings.TrimRight(line, " ")
		if pattern == "" || pattern[0] == '#' {
			continue
		} else if strings.HasSuffix(pattern, `\`) && pattern != line {
			pattern += " "
		}
		rule := ignoreRule{skip: len(prefix)}
		pattern, rule.negated = strings.CutPrefix(pattern, "!")
		pattern, rule.dirOnly = strings.CutSuffix(pattern, "/")
		rule.anchored = strings.Contains(pattern, "/")
		if strings.HasSuffix(pattern, "/**") {
			pattern += "/*" // what is inside, and not the folder itself
		}
		rule.match = matcher(strings.ReplaceAll(strings.ReplaceAll(strings.TrimPrefix(pattern, "/"), "{", `\{`), "}", `\}`), rule.anchored)
		rules = append(rules, rule)
	}
	return rules
}

// matcher compiles a glob. The two commonest shapes are worth a short cut, as each rule meets each file.
func matcher(pattern string, wholePath bool) func(string) bool {
	const special = `*?[\{`
	if !strings.ContainsAny(pattern, special) {
		return func(name string) bool { return name == pattern }
	}
	if suffix, ok := strings.CutPrefix(pattern, "*"); ok && !wholePath && !strings.ContainsAny(suffix, special) {
		return func(name string) bool { return strings.HasSuffix(name, suffix) }
	}
	return func(name string) bool { return doublestar.MatchUnvalidated(pattern, name) }
}

// ignore reports whether the last rule that matches a path excludes it.
func (rules ignoreRules) ignore(name, base string, isDir bool) bool {
	for i := len(rules) - 1; i >= 0; i-- {
		rule, subject := &rules[i], base
		if rule.anchored {
			subject = name[rule.skip:]
		}
		if (isDir || !rule.dirOnly) && rule.match(subject) {
			return !rule.negated
		}
	}
	return false
}
