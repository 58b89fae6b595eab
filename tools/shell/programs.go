package shell

import (
	"regexp"
	"slices"
	"strings"
)

// This file knows the programs that run other programs. No such list is complete.

var shells = map[string]bool{"sh": true, "bash": true, "dash": true, "ash": true, "zsh": true, "ksh": true}

// A wrapper runs the command that follows its own arguments.
type wrapper struct {
	flags    string // its short options without a value
	valued   string // and with one
	operands int    // words between the options and the command
}

var wrappers = map[string]wrapper{
	"builtin": {}, "busybox": {}, "nohup": {}, "command": {flags: "p"}, "exec": {flags: "cl", valued: "a"},
	"env": {flags: "i0v", valued: "uC"}, "sudo": {flags: "AbEHknPS", valued: "CDghpRTu"}, "doas": {flags: "n", valued: "u"},
	"nice": {valued: "n"}, "ionice": {flags: "t", valued: "cn"}, "setsid": {flags: "cfw"}, "stdbuf": {valued: "ioe"},
	"time": {flags: "pv", valued: "f"}, "timeout": {flags: "v", valued: "ks", operands: 1},
	"flock": {flags: "nosux", valued: "wE", operands: 1}, "chroot": {operands: 1}, "taskset": {flags: "ac", operands: 1},
	"xargs": {flags: "0rtx", valued: "adEILnPs"}, "strace": {flags: "cf", valued: "es"}, "unshare": {flags: "fimnpruU"},
}

// runsPrograms matches, for each program, the arguments that make it run another
// or that make a reader write. Long options may be abbreviated. They are
// compiled when used, which keeps them out of the start-up time.
var runsPrograms = map[string]string{
	"find":   ` -(exec|ok|delete|fprint|fls)`,
	"fd":     ` (-\w*[xX]|--exec)`,
	"git":    `^( -\S+( [^- ]\S*)?)* (-c|--config-env)| (--(exe|upl|rece|ext-|output|open-f|\w+-filter)|-O)| (rebase|difftool)\b.* (-\w*x|--ext)| clone\b.* (-\w*[uc]|--conf|--templ)| (bisect.* run|submodule.* foreach|ext::)`,
	"go":     ` --?(exec|toolexec|vettool|ldflags)\b`,
	"rg":     ` --(pre\b|hostname-bin)`,
	"sort":   ` (--co|--o|-\w*o)`,
	"tar":    `^ \w*[IF]| (-\w*[IF]|--(to-c|use|checkpoint-|rsh|rmt|info|new-v))`,
	"rsync":  ` (-\w*e|--rs)`,
	"zip":    ` (-\w*TT|--unz)`,
	"man":    ` (-\w*[PH]|--(pag|ht))`,
	"ssh":    `(?i)command| -\w*F`,
	"scp":    `(?i)command| -\w*[FS]`,
	"awk":    `system|\||>|@| -\w*[fEil]`,
	"sed":    `(^|[^a-zA-Z-])[gpiImM\d]*[ewW]([gpiImM\d]*($|[\s;}])|/)|[ ;{\n\d$/]e| -\w*f| --f`,
	"printf": `^ -v`,
	"test":   ` -v`,
	"[":      ` -v`,
	"read":   `\[`,
	"unset":  `\[`,
}

// follow records what a program would run.
func (a *analysis) follow(name string, args []word) {
	hasGlob := slices.ContainsFunc(args, func(w word) bool { return w.glob })
	if name == "gawk" || name == "mawk" || name == "nawk" {
		name = "awk"
	}
	if pattern, ok := runsPrograms[name]; ok {
		// A glob can match a file that is named like an option.
		a.doubt(regexp.MustCompile(pattern).MatchString(" "+join(args)) || slices.ContainsFunc(args, func(w word) bool {
			return w.glob && strings.ContainsAny(w.text[:1], "-*?[")
		}))
	}
	if w, ok := wrappers[name]; ok {
		a.doubt(hasGlob)
		a.unwrap(name, w, args)
		return
	}
	switch {
	case shells[name], name == "source", name == ".":
		a.doubt(hasGlob)
		a.subshell(args)
	case name == "find":
		for len(args) > 0 {
			option := args[0].text
			if args = args[1:]; strings.HasPrefix(option, "-exec") || strings.HasPrefix(option, "-ok") {
				end := slices.IndexFunc(args, func(w word) bool { return w.text == ";" || w.text == "+" })
				if end > 0 {
					a.command(nil, args[:end])
					args = args[end:]
				} else {
					return
				}
			}
		}
	case name == "eval":
		a.doubt(hasGlob || len(args) > 0 && args[0].isOption())
		a.script(join(args))
	case slices.Contains(strings.Fields("trap alias hash enable fc compgen mapfile readarray declare typeset export local readonly let su runuser script watch parallel"), name):
		a.guess(args)
	}
}

// unwrap finds a wrapper's command.
func (a *analysis) unwrap(name string, w wrapper, all []word) {
	args := all
	if name == "command" && len(args) > 0 && strings.EqualFold(args[0].text, "-v") {
		return // it only looks the name up
	}
	for len(args) > 0 && args[0].isOption() {
		option := args[0].text
		if args = args[1:]; option == "--" {
			break
		}
		switch rest := strings.TrimLeft(option[1:], w.flags); {
		case rest == "":
		case !strings.Contains(w.valued, rest[:1]):
			a.guess(all)
			return
		case len(rest) == 1:
			args = args[min(1, len(args)):]
		}
	}
	args = args[min(w.operands, len(args)):]
	var assigns []string
	for ; (name == "env" || name == "sudo") && len(args) > 0 && strings.Contains(args[0].text, "="); args = args[1:] {
		variable, _, _ := strings.Cut(args[0].text, "=")
		a.doubt(codeVariable.MatchString(strings.TrimSuffix(variable, "%%")))
		assigns = append(assigns, args[0].shown)
	}
	switch {
	case len(args) == 0:
		a.doubt(name == "chroot" || name == "unshare") // they start a shell on stdin
	case args[0].isOption():
		a.guess(all)
	case name == "xargs":
		a.opaque = true
		a.command(nil, append(slices.Clip(args), word{text: "…", shown: "…"}))
	default:
		a.command(assigns, args)
	}
}

// subshell reads the script of sh -c. A script in a file is a program like any
// other, and one on stdin can't be seen.
func (a *analysis) subshell(args []word) {
	i := slices.IndexFunc(args, func(w word) bool { return !plainShellOption.MatchString(w.text) })
	switch {
	case i < 0 || strings.ContainsAny(args[i].text[:min(1, len(args[i].text))], "-+"):
		a.guess(args)
	case strings.Contains(join(args[:i]), "c"):
		a.script(args[i].text)
	default:
		a.doubt(strings.Contains(args[i].text, "dev/") || strings.Contains(args[i].text, "proc/"))
	}
}

var plainShellOption = regexp.MustCompile(`^-[celux]+$`)

// guess is for arguments that hold a command somewhere. It shows deny rules each
// place where one could start.
func (a *analysis) guess(args []word) {
	a.opaque = true
	for i, w := range args[:min(len(args), maxSpellings)] {
		if w.isOption() || w.text == "" {
			continue
		}
		a.need(join(args[i:]), spellings(args[i:])...)
		if !w.unknown && strings.ContainsAny(w.text, " \t\n;") {
			a.script(w.text)
		}
	}
}
