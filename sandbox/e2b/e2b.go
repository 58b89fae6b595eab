// Package e2b runs commands in E2B's hosted virtual machines, one for each sandbox.
//
// A machine has no internet and no public ports by default. Its short lifetime is
// renewed while the sandbox is open. At Close, or when the lifetime runs out after
// a crash, it is paused with its files kept; only Remove deletes it. Machines carry
// the metadata key rein.session, by which leftovers can be found.
package e2b

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rein/rein/sandbox"
	"github.com/rein/rein/sandbox/internal/remote"
)

// A Provider makes sandboxes at E2B. The zero value is ready to use.
type Provider struct {
	// Template defaults to "base".
	Template string
	// APIKey defaults to E2B_API_KEY. It never reaches a sandbox.
	APIKey string
	// Network gives every command the internet. By default none can have it.
	Network bool
	// Env names variables that commands get from this process.
	Env []string
	// Lifetime is how long a machine runs on after this program dies. It defaults to 5 minutes.
	Lifetime time.Duration
	// Domain defaults to E2B_DOMAIN, or else e2b.app. APIURL and SandboxURL default
	// to E2B_API_URL and E2B_SANDBOX_URL, or else to hosts in Domain.
	Domain, APIURL, SandboxURL string
	// Client defaults to [http.DefaultClient]. Redirects are never followed.
	Client *http.Client
}

const (
	sessionKey = "rein.session"
	networkKey = "rein.network"
	workspace  = `"$HOME/workspace"`
)

// A machine is E2B's account of a sandbox.
type machine struct {
	ID       string            `json:"sandboxID"`
	Token    string            `json:"envdAccessToken"`
	Domain   string            `json:"domain"`
	Metadata map[string]string `json:"metadata"`
}

type box struct {
	*remote.Box
	Provider // with its defaults filled in
	id       string
	created  bool
	closed   atomic.Bool // after which another program may resume it
	stop     func()      // ends the renewals

	mu      sync.Mutex
	machine machine
	renewed time.Time // by the wall clock, which goes on while this computer sleeps
}

func (p *Provider) newBox() (*box, error) {
	b := &box{Provider: *p, stop: func() {}}
	b.Box = remote.New(b.run, p.Env)
	b.Domain = cmp.Or(p.Domain, os.Getenv("E2B_DOMAIN"), "e2b.app")
	b.APIURL = strings.TrimSuffix(cmp.Or(p.APIURL, os.Getenv("E2B_API_URL"), "https://api."+b.Domain), "/")
	b.SandboxURL = strings.TrimSuffix(cmp.Or(p.SandboxURL, os.Getenv("E2B_SANDBOX_URL")), "/")
	b.Client = new(*cmp.Or(p.Client, http.DefaultClient))
	b.Client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse } // the key would go along
	if b.APIKey = strings.TrimSpace(cmp.Or(p.APIKey, os.Getenv("E2B_API_KEY"))); b.APIKey == "" {
		return nil, errors.New("the E2B sandbox needs a key: set E2B_API_KEY")
	}
	if b.Lifetime = cmp.Or(p.Lifetime, 5*time.Minute); b.Lifetime < time.Second {
		return nil, fmt.Errorf("an E2B sandbox's Lifetime must be a second or more, and is %v", p.Lifetime)
	}
	return b, nil
}

func (b *box) lifetime() map[string]any { return map[string]any{"timeout": int(b.Lifetime.Seconds())} }

// Create makes a machine.
func (p *Provider) Create(ctx context.Context, session string) (sandbox.Sandbox, error) {
	b, err := p.newBox()
	if err != nil {
		return nil, err
	}
	template, body := cmp.Or(p.Template, "base"), b.lifetime()
	body["templateID"], body["autoPause"] = template, true
	body["allow_internet_access"], body["network"] = p.Network, map[string]bool{"allowPublicTraffic": false}
	body["metadata"] = map[string]string{sessionKey: session, networkKey: strconv.FormatBool(p.Network)}
	if err := b.control(ctx, http.MethodPost, "/v2/sandboxes", body, &b.machine); err != nil {
		return nil, fmt.Errorf("making an E2B sandbox of the template %s: %w", template, err)
	} else if !idShape.MatchString(b.machine.ID) {
		return nil, fmt.Errorf("%s answered with the sandbox id %q: check that it is E2B's API", b.APIURL, b.machine.ID)
	}
	b.id, b.created, b.renewed = b.machine.ID, true, time.Now().Round(0)
	if err := b.open(ctx, p.Network); err != nil {
		return nil, errors.Join(err, b.Remove(context.WithoutCancel(ctx)))
	}
	return b, nil
}

var idShape = regexp.MustCompile(`^[a-z0-9-]+$`)

// Attach resumes a machine that Rein made. It keeps the network that it was made with.
func (p *Provider) Attach(ctx context.Context, handle string) (sandbox.Sandbox, error) {
	b, err := p.newBox()
	if err != nil {
		return nil, err
	}
	var ok bool
	if b.id, ok = strings.CutPrefix(handle, "e2b:"); !ok || !idShape.MatchString(b.id) {
		return nil, fmt.Errorf("%q is not the handle of an E2B sandbox", handle)
	}
	var found machine
	if err := b.control(ctx, http.MethodGet, "/sandboxes/"+b.id, nil, &found); err != nil {
		return nil, b.explain(err)
	} else if _, ours := found.Metadata[sessionKey]; !ours {
		return nil, fmt.Errorf("the E2B sandbox %s was not made by Rein", b.id)
	}
	if err := b.open(ctx, found.Metadata[networkKey] != "false"); err != nil {
		return nil, err
	}
	return b, nil
}

func (b *box) open(ctx context.Context, network bool) error {
	if err := b.Prepare(ctx, workspace, b.created); err != nil {
		return err
	}
	b.Facts = sandbox.Info{
		Handle: "e2b:" + b.id, Dir: b.Facts.Dir, Location: "E2B sandbox " + b.id + ":" + b.Facts.Dir,
		Confined: true, Mechanism: "e2b", Network: network,
	}
	life, cancel := context.WithCancel(context.Background())
	var renewing sync.WaitGroup
	b.stop = func() { cancel(); renewing.Wait() }
	renewing.Go(func() {
		for life.Err() == nil {
			select {
			case <-life.Done():
			case <-time.After(b.Lifetime / 3):
				// If these fail the machine is paused, and its next use resumes it.
				if start := time.Now(); b.control(life, http.MethodPost, "/sandboxes/"+b.id+"/timeout", b.lifetime(), nil) == nil {
					b.mu.Lock()
					b.renewed = start.Round(0)
					b.mu.Unlock()
				}
			}
		}
	})
	return nil
}

// awake returns the machine, and first resumes it if it may have been paused.
func (b *box) awake(ctx context.Context, force bool) (machine, error) {
	b.mu.Lock()
	m, fresh := b.machine, time.Since(b.renewed) < b.Lifetime*2/3
	b.mu.Unlock()
	if fresh && !force {
		return m, nil
	}
	start := time.Now().Round(0)
	if err := b.control(ctx, http.MethodPost, "/v2/sandboxes/"+b.id+"/connect", b.lifetime(), &m); err != nil {
		return m, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.machine, b.renewed = m, start
	return m, nil
}

// Close pauses the machine. One that was attached only to be read, as for a
// fork, may be in another program's use and is left to pause by itself.
func (b *box) Close(ctx context.Context) error {
	err := b.Box.Close(ctx)
	if b.stop(); err != nil || !b.created && !b.Used() || b.closed.Swap(true) {
		return err
	}
	err = b.control(ctx, http.MethodPost, "/sandboxes/"+b.id+"/pause", struct{}{}, nil)
	if status := statusOf(err); err == nil || status == http.StatusConflict || status == http.StatusNotFound {
		return nil
	}
	return b.explain(err)
}

func (b *box) Remove(ctx context.Context) error {
	_ = b.Box.Close(ctx) // deletion kills whatever is left
	b.stop()
	if err := b.control(ctx, http.MethodDelete, "/sandboxes/"+b.id, nil, nil); err != nil && statusOf(err) != http.StatusNotFound {
		return b.explain(err)
	}
	return nil
}

// explain is for the answers of the control plane about this machine.
func (b *box) explain(err error) error {
	if statusOf(err) == http.StatusNotFound {
		err = sandbox.ErrLost
	}
	return fmt.Errorf("E2B sandbox %s: %w", b.id, err)
}
