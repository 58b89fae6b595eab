package shell

import (
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"mvdan.cc/sh/v3/syntax"

	"github.com/rein/rein"
)

// Past these bounds a line is opaque. They keep the work linear in its size.
const (
	maxParsedBytes = 128 << 10
	maxNesting     = 12 // of substitutions and wrappers
	maxSpellings   = 16
)

// An analysis finds what a command line would do, without running any of it.
type analysis struct {
	permits []rein.Permit
	seen    map[string]bool
	opaque  bool // the permits may not be all that happens
	joins   bool // a backslash ends a line
	depth   int
	parsed  int // bytes, which grow as scripts are found within scripts
}

// analyse returns a permit for each command, assignment and redirection. If they
// may not be all, the whole line is one more, which is opaque: an approval that
// is remembered then covers that line alone.
func analyse(line string) []rein.Permit {
	a := analysis{seen: map[string]bool{}}
	a.script(line)
	if a.opaque || len(a.permits) == 0 {
		return append(a.permits, rein.Permit{Subject: line, Opaque: true})
	}
	return a.permits
}

func (a *analysis) need(subject string, also ...string) {
	if !a.seen[subject] {
		a.seen[subject] = true
		a.permits = append(a.permits, rein.Permit{Subject: subject, Also: also})
	}
}

func (a *analysis) doubt(hidden bool) { a.opaque = a.opaque || hidden }

func (a *analysis) script(text string) {
	if a.parsed += len(text); len(text) > maxParsedBytes || a.parsed > 4*maxParsedBytes {
		a.opaque = true
		return
	}
	// The parser takes a carriage return for a space, and a shell does not.
	a.doubt(strings.ContainsFunc(text, func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' }))
	a.joins = a.joins || strings.Contains(text, "\\\n")
	// A shell runs the lines before a syntax error, so deny rules must see them.
	for stmt, err := range syntax.NewParser().StmtsSeq(strings.NewReader(text)) {
		if a.doubt(err != nil); stmt == nil {
			continue
		}
		a.walk(text, stmt)
	}
}

func (a *analysis) walk(text string, stmts ...*syntax.Stmt) {
	for _, stmt := range stmts {
		syntax.Walk(stmt, func(node syntax.Node) bool {
			switch n := node.(type) {
			case *syntax.CmdSubst:
				// Shells differ on what a backslash means between backquotes.
				a.doubt(n.Backquotes && strings.Contains(source(text, n), `\`))
				a.nested(func() { a.walk(text, n.Stmts...) })
			case *syntax.ProcSubst:
				a.nested(func() { a.walk(text, n.Stmts...) })
			default:
				a.visit(text, node)
				return true
			}
			return false
		})
	}
}

func (a *analysis) nested(look func()) {
	if a.doubt(a.depth == maxNesting); a.depth < maxNesting {
		a.depth++
		look()
		a.depth--
	}
}

func (a *analysis) visit(text string, node syntax.Node) {
	switch n := node.(type) {
	case *syntax.Stmt:
		for _, r := range n.Redirs {
			a.redirect(text, n, r)
		}
	case *syntax.CallExpr:
		var assigns []string
		for _, assign := range n.Assigns {
			assigns = append(assigns, source(text, assign))
		}
		a.command(assigns, readWords(text, n.Args))
	case *syntax.DeclClause:
		a.need(source(text, n))
		a.doubt(slices.ContainsFunc(n.Args, func(arg *syntax.Assign) bool { return arg.Name == nil }))
	case *syntax.Assign:
		a.doubt(n.Index != nil || n.Array != nil || n.Name != nil && codeVariable.MatchString(n.Name.Value))
	case *syntax.WordIter: // it assigns, perhaps to PATH
		a.need("for " + n.Name.Value)
	case *syntax.FuncDecl: // it changes what an allowed name means
		a.opaque = true
	case *syntax.ParamExp: // all but $x and ${x} can assign or evaluate
		a.doubt(n.Param == nil || strings.Trim(source(text, n), "${}") != strings.Trim(n.Param.Value, "$"))
	case *syntax.SglQuoted: // not every shell has $'…' and $"…"
		a.doubt(n.Dollar)
	case *syntax.DblQuoted:
		a.doubt(n.Dollar)
	case *syntax.ArithmExp, *syntax.ArithmCmd, *syntax.LetClause, *syntax.CStyleLoop, *syntax.TestClause, *syntax.CoprocClause, *syntax.ExtGlob:
		a.opaque = true // arithmetic runs the substitutions in a variable's value
	}
}

func (a *analysis) redirect(text string, stmt *syntax.Stmt, r *syntax.Redirect) {
	target := readWord(text, r.Word)
	a.doubt(target.unknown)
	// To a shell without &>, the words after it are another command.
	a.doubt((r.Op == syntax.RdrAll || r.Op == syntax.AppAll) && stmt.Cmd != nil && stmt.Cmd.End().After(r.End()))
	a.doubt(r.N != nil && !descriptor.MatchString(r.N.Value)) // {name}> assigns

	switch r.Op {
	case syntax.Hdoc, syntax.DashHdoc, syntax.WordHdoc:
		if r.Hdoc != nil {
			target.text = source(text, r.Hdoc)
			// The parser and the shells differ on where a body with joined lines ends.
			a.doubt(a.joins && !strings.ContainsAny(source(text, r.Word), `'"\`))
		}
		a.need(r.Op.String() + " " + target.text)
		if call, ok := stmt.Cmd.(*syntax.CallExpr); ok && len(call.Args) > 0 && shells[program(readWord(text, call.Args[0]))] {
			a.script(target.text)
		}
	default:
		duplicates := (r.Op == syntax.DplIn || r.Op == syntax.DplOut) && descriptor.MatchString(target.text)
		if !duplicates && target.text != "/dev/null" {
			a.need(r.Op.String() + " " + path.Clean(target.text))
		}
	}
}

// command records a simple command, and the commands that it would run.
func (a *analysis) command(assigns []string, words []word) {
	if len(words) == 0 {
		a.need(strings.Join(assigns, " "))
		return
	}
	name, args := program(words[0]), words[1:]
	shown := slices.Clone(assigns)
	for _, w := range words {
		shown = append(shown, w.shown)
	}
	a.need(strings.Join(shown, " "), spellings(words)...)
	a.doubt(words[0].unknown || words[0].glob)
	a.doubt(name != "echo" && slices.ContainsFunc(args, func(w word) bool { return w.unknown }))
	a.nested(func() { a.follow(name, args) })
}

// spellings are what deny and ask rules see: no quotes, no folder before the
// program, and perhaps no options before a subcommand, as in git -C dir push.
func spellings(words []word) []string {
	name := program(words[0])
	found := []string{join(words), strings.TrimSpace(name + " " + join(words[1:]))}
	for i := 2; i < min(len(words), maxSpellings) && (words[i-1].isOption() || i > 2 && words[i-2].isOption()); i++ {
		if !words[i].isOption() {
			found = append(found, name+" "+join(words[i:]))
		}
	}
	return found
}

var (
	descriptor   = regexp.MustCompile(`^(\d+|-)$`)
	codeVariable = regexp.MustCompile(`^(PS4|BASH_\w+|ENV|RANDOM|SRANDOM|OPTIND|HISTCMD)$`) // a shell evaluates these
)
