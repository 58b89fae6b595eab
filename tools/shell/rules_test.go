package shell_test

import (
	"context"
	"encoding/json"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rein/rein"
	"github.com/rein/rein/internal/testenv"
	"github.com/rein/rein/sandbox/local"
	"github.com/rein/rein/tools/shell"
)

// verdict runs one call under a policy, and says what became of it.
func verdict(t *testing.T, policy rein.Policy, a args) string {
	t.Helper()
	r := newRig(t, call("shell", a))
	r.Policy = policy
	if err := os.WriteFile(filepath.Join(r.dir, "kept"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	res := r.run(t)
	if r.has("x") || !r.has("kept") {
		t.Errorf("%v had its effect", a)
	}
	if len(res.Pending) > 0 {
		return "ask"
	} else if r.ends[0].Outcome == rein.CallDenied {
		return "deny"
	}
	return "run"
}

func verdicts(t *testing.T, policy rein.Policy, want string, commands ...string) {
	t.Helper()
	for _, command := range commands {
		if got := verdict(t, policy, args{"command": command}); got != want {
			t.Errorf("%.200q: %s, want %s", command, got, want)
		}
	}
}

func TestAnAllowRuleMustCoverEverythingOnTheLine(t *testing.T) {
	policy := rein.Policy{Ask: []string{"shell"}}
	for pattern := range strings.SplitSeq("git status*,git log*,echo *,find *,ls*,sort *,sed *,awk *,timeout *,env *,sh *,printf *,xargs *", ",") {
		policy.Allow = append(policy.Allow, "shell("+pattern+")")
	}
	verdicts(t, policy, "run", "git status", `git "status"  -s 2>&1 | sort -r && echo 'a; touch x' # touch x`, "ls *.go 2>/dev/null", `echo "$HOME"`,
		"find . -name '*.go'", "timeout -k 1 5 git status", "sh -c 'git status'", "if ls; then (echo a); fi", "sed -n 's/the/a/p' kept", "awk '{print $1}' kept", "ls ~")
	verdicts(t, policy, "ask",
		"git status; touch x", "git status && touch x", "git status | touch x", "git status\ntouch x", "git status & touch x", "git status '",
		`echo "$(touch x)"`, "echo `touch x`", "echo <(touch x)", "echo ${a:-$(touch x)}", "echo ${PATH:=.}", "echo $((a))", "ls $(echo -l)",
		"echo a > x", "echo a >> x", "echo a &> x", "echo a >& x", "{ echo a; } > x", "> x", "sort -r < kept", "echo a <<E\n$(touch x)\nE",
		"find . -exec touch x {} +", "find . -delete", `find . -e"xe"c ls \;`, "find . -e*", "find . {-delete,}", "sort -o x kept", "git log --output=x",
		"sed '1e touch x' kept", "sed 's/a/b/e' kept", `awk 'BEGIN{system("touch x")}'`, "printf -v PATH .",
		"timeout 5 touch x", "env touch x", "env -S 'touch x'", "sh -c 'touch x'", "echo touch x | sh -s", "echo x | xargs touch",
		"./git status", "GIT_DIR=x git status", "PATH=.; git status", "for PATH in .; do ls; done", "export PATH=.; ls", "ls() { echo a; }",
		"echo a\r#; touch x", "echo a # \\\ntouch x", `echo ""#; touch x`, "# nothing",
		"echo "+strings.Repeat("$(echo ", 5000)+strings.Repeat(")", 5000), "echo "+strings.Repeat("a", 200_000))
}

func TestADenyRuleSeesThroughSpellings(t *testing.T) {
	policy := rein.Policy{Deny: []string{"shell(rm *)", "shell(git push*)", "shell(> x)"}}
	verdicts(t, policy, "deny",
		"rm kept", "ls; rm kept", "/bin/rm kept", `\rm kept`, `r''m kept`, `"rm" kept`, `$'\x72m' kept`, "RM kept", "r\\\nm kept", "A=1 rm kept",
		"env rm kept", "env -i -u A B=1 /bin/rm kept", "env --unset A rm kept", "env -S 'rm kept'", "sudo -u root rm kept", "command rm kept", "exec rm kept",
		"nice -n5 timeout -s KILL 5 nohup rm kept", "time rm kept", "env -- rm kept", "flock y -c 'rm kept'", "busybox rm kept", "echo kept | xargs rm", `find . -name kept -exec rm {} \;`,
		"sh -c 'rm kept'", `bash -lc "sudo sh -c 'rm kept'"`, "bash -o pipefail -c 'ls; rm kept'", "eval 'rm kept'", "trap 'rm kept' EXIT", "sh <<E\nrm kept\nE",
		"echo $(rm kept)", "f() { rm kept; }; f", "for a in 1; do rm kept; done", "rm kept\n'", "git -C . --no-pager push", "echo > ./x")
	verdicts(t, policy, "ask", "a=rm; $a kept", "$(echo rm) kept", "{rm,kept}", "/bin/r[m] kept", "echo rm kept | sh", `gawk 'BEGIN{system("rm kept")}'`, "cat <<E\n\\\nE\nrm kept", "git $a", "a='b[$(rm kept)]'; echo $((a))")
	verdicts(t, policy, "run", "echo rm kept", "env grep rm kept", "command -v rm", "git commit -m push", "cat > y <<'E'\nrm kept\nE", "[ -e kept ] && ls *")
}

func TestAnUnconfinedSandboxAsksForEverything(t *testing.T) {
	const command = "touch  x # exactly\necho 'this'"
	r := newRig(t, sh("ls"), sh(command))
	r.Sandbox, r.Policy.Allow = &local.Provider{Root: t.TempDir(), Dir: r.dir, Mechanism: local.None}, []string{"shell(ls)"}
	if res := r.run(t); len(r.ends) != 1 || len(res.Pending) != 1 || res.Pending[0].Preview != command || !strings.Contains(res.Pending[0].Prompt, "not confined") || r.has("x") {
		t.Errorf("%d results, pending %+v", len(r.ends), res.Pending)
	}
}

func TestTheNetworkIsAQuestionOfItsOwn(t *testing.T) {
	for _, c := range []struct {
		policy        rein.Policy
		command, want string
	}{
		{rein.Policy{}, "true", "ask"},
		{rein.Policy{Allow: []string{"shell", "shell(true)"}}, "true", "ask"},
		{rein.Policy{Allow: []string{"network"}}, "true", "run"},
		{rein.Policy{Allow: []string{"network(true*)"}}, "true", "run"},
		{rein.Policy{Allow: []string{"network(true*)"}}, "true; false", "ask"},
		{rein.Policy{Allow: []string{"network"}, Deny: []string{"shell(true)"}}, "true", "deny"},
		{rein.Policy{Deny: []string{"network"}}, "true", "deny"},
	} {
		for _, background := range []bool{false, true} {
			if got := verdict(t, c.policy, args{"command": c.command, "network": true, "background": background}); got != c.want {
				t.Errorf("%+v: got %s", c, got)
			}
		}
	}
}

func TestARememberedApprovalCoversOnlyWhatWasSeen(t *testing.T) {
	r := newRig(t, sh("echo a"), sh("echo a"), sh("true; $1"), sh("true; $1"), sh("true; $1; $1"), sh("echo b"))
	var asked []string
	r.Policy.Ask = []string{"shell"}
	r.Approver = func(_ context.Context, q *rein.Question) (rein.Decision, error) {
		asked = append(asked, q.Preview)
		return rein.Decision{Approve: true, Remember: true}, nil
	}
	if r.run(t); !slices.Equal(asked, []string{"echo a", "true; $1", "true; $1; $1", "echo b"}) {
		t.Errorf("asked about %q", asked)
	}
}

func permits(t testing.TB) func(command string) []rein.Permit {
	box, err := (&local.Provider{Root: t.TempDir()}).Create(t.Context(), "a")
	if err != nil {
		t.Fatal(err)
	}
	kit, err := shell.Toolset{}.Open(t.Context(), &rein.Scope{Sandbox: box})
	if err != nil {
		t.Fatal(err)
	}
	return func(command string) []rein.Permit {
		raw, _ := json.Marshal(args{"command": command})
		return kit.Tools[0].Permits(context.Background(), raw)
	}
}

// Real shells are the oracle: what they run must be listed, unless the line is opaque.
func TestPermitsListWhatRealShellsRun(t *testing.T) {
	shells := []string{testenv.Program(t, "bash"), testenv.Program(t, "sh")}
	bin, list, random := t.TempDir(), permits(t), rand.New(rand.NewPCG(1, 2))
	if err := os.WriteFile(filepath.Join(bin, "probe"), []byte("#!/bin/sh\n: > "+bin+"/ran\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	pieces := []string{"probe", "probe", " probe ", ";probe", "\nprobe\n", "echo ", "eval ", "command ", " ", " ", ";", "\n", "&&", "|", "'", `"`, `""`, `\`, "\\\n",
		"#", " #", "$", "$(", "(", ")", "`", "{ ", "}", "${a", "$'", "$a", "a=", "<<E\n", "<<'E'\n", "\nE\n", "E", "2>&1", "&>/dev/null", "! "}
	compared := 0
	for compared < 300 {
		line := ""
		for range 2 + random.IntN(8) {
			line += pieces[random.IntN(len(pieces))]
		}
		if !strings.Contains(line, "probe") || slices.ContainsFunc(list(line), func(p rein.Permit) bool {
			return p.Opaque || strings.HasPrefix(strings.Join(p.Also, " ")+" ", "probe ")
		}) {
			continue
		}
		compared++
		for _, name := range shells {
			cmd := exec.CommandContext(t.Context(), name, "-c", line)
			cmd.Dir, cmd.Env = bin, []string{"PATH=" + bin}
			if _ = cmd.Run(); os.Remove(filepath.Join(bin, "ran")) == nil {
				t.Errorf("%s ran probe in %q, whose permits are %+v", name, line, list(line))
			}
		}
	}
}

func FuzzPermits(f *testing.F) {
	for _, seed := range []string{"a | b > c", "env -u", `sh -c "eval 'x $(y)'"`, "find -exec ;", "cat <<E\n$a\nE", "timeout", "sh ''", "sed ''*", "sh + ''"} {
		f.Add(seed)
	}
	list := permits(f)
	f.Fuzz(func(t *testing.T, line string) {
		if got := list(line + "\n"); len(got) == 0 || slices.ContainsFunc(got, func(p rein.Permit) bool { return p.Subject == "" }) {
			t.Errorf("%q: %+v", line, got) // with no subject, a rule would match the line as a string
		}
	})
}
