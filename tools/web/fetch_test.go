package web_test

import (
	"archive/zip"
	"compress/gzip"
	"context"
	"fmt"
	"image"
	"image/png"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rein/rein"
	"github.com/rein/rein/journal"
	"github.com/rein/rein/llm/llmtest"
	"github.com/rein/rein/sandbox/local"
	"github.com/rein/rein/tools/internal/tooltest"
	"github.com/rein/rein/tools/web"
)

type args = tooltest.Args

func TestMain(m *testing.M) {
	_ = os.Unsetenv("BRAVE_API_KEY") // no test may reach the real service
	pdfCache, _ = os.MkdirTemp("", "pdf")
	defer func() { _ = os.RemoveAll(pdfCache) }()
	m.Run()
}

// pdfCache lasts as long as the engine, which a process starts once.
var pdfCache string

// A network is a stub resolver and dialler. Whatever address it is given, it
// connects only to the test's own server.
type network struct {
	mu      sync.Mutex
	dialled []string
	rebinds atomic.Int32
}

const public = "93.184.215.14"

func (n *network) agent(t *testing.T, toolset web.Toolset, handler http.HandlerFunc) rein.Agent {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if to := r.URL.Query().Get("to"); to != "" {
			http.Redirect(w, r, to, http.StatusFound)
		} else {
			handler(w, r)
		}
	}))
	t.Cleanup(server.Close)
	lookup := func(_ context.Context, _, host string) ([]netip.Addr, error) {
		outside, inside := netip.MustParseAddr(public), netip.MustParseAddr("10.1.2.3")
		if addr, err := netip.ParseAddr(host); err == nil {
			return []netip.Addr{addr}, nil
		} else if host == "inside.test" || host == "rebind.test" && n.rebinds.Add(1) > 1 {
			return []netip.Addr{inside}, nil
		} else if host == "both.test" {
			return []netip.Addr{inside, outside}, nil
		}
		return []netip.Addr{outside}, nil
	}
	dial := func(ctx context.Context, _, address string) (net.Conn, error) {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.dialled = append(n.dialled, address)
		return new(net.Dialer).DialContext(ctx, "tcp", server.Listener.Addr().String())
	}
	return rein.Agent{Tools: []rein.Toolset{toolset.Stubbed(lookup, dial)}}
}

func serve(t *testing.T, handler http.HandlerFunc) *tooltest.Driver {
	return tooltest.Open(t, new(network).agent(t, web.Toolset{}, handler), nil)
}

func sayHost(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Host) }

func TestNoHopReachesAPrivateAddress(t *testing.T) {
	var n network
	d := tooltest.Open(t, n.agent(t, web.Toolset{}, sayHost), nil)
	for _, host := range []string{"inside.test", "127.0.0.1:81", "0.0.0.0", "192.168.0.9", "169.254.7.7", "100.64.0.9", "[::1]", "[::ffff:10.1.2.3]", "[fd12::1]", "[fe80::1%25eth0]", "[64:ff9b::a01:203]", "[2002:a01:203::]"} {
		d.Fails("web_fetch", args{"url": "http://" + host}, "only public addresses")
		d.Fails("web_fetch", args{"url": "http://a.test/?to=http://b.test/?to=http://" + strings.ReplaceAll(host, "%", "%2525")}, "only public addresses")
	}
	d.Fails("web_fetch", args{"url": "http://rebind.test/?to=http://rebind.test:81/"}, "only public addresses")
	d.Fails("web_fetch", args{"url": "file:///notes.txt"}, "not an http")
	d.Fails("web_fetch", args{"url": "http://a.test/?to=ftp://a.test/"}, "scheme")
	d.Is("web_fetch", args{"url": "http://both.test"}, "both.test")
	if slices.ContainsFunc(n.dialled, func(address string) bool { return address != public+":80" }) {
		t.Errorf("it dialled %v", n.dialled)
	}
	d = tooltest.Open(t, n.agent(t, web.Toolset{AllowPrivate: []netip.Prefix{netip.MustParsePrefix("10.1.0.0/16")}}, sayHost), nil)
	d.Is("web_fetch", args{"url": "http://inside.test"}, "inside.test")
	d.Fails("web_fetch", args{"url": "http://10.2.0.1"}, "only public addresses")
}

func TestTheRealDiallerIsGuardedToo(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(sayHost))
	defer server.Close()
	tooltest.Open(t, rein.Agent{Tools: []rein.Toolset{web.Toolset{}}}, nil).Fails("web_fetch", args{"url": server.URL}, "only public addresses")
	allowed := web.Toolset{AllowPrivate: []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")}}
	tooltest.Open(t, rein.Agent{Tools: []rein.Toolset{allowed}}, nil).Is("web_fetch", args{"url": server.URL}, server.Listener.Addr().String())
}

func TestWithTheUsersFilesEachHostIsAskedAboutOnce(t *testing.T) {
	var n network
	agent, asked := n.agent(t, web.Toolset{}, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/gone" {
			w.WriteHeader(http.StatusGone)
		}
		sayHost(w, r)
	}), ""
	agent.Sandbox = &local.Provider{Root: t.TempDir(), Dir: t.TempDir()}
	agent.Approver = func(_ context.Context, q *rein.Question) (rein.Decision, error) {
		asked += q.Grants[0].Subject + " "
		return rein.Decision{Approve: q.Grants[0].Subject != "c.test"}, nil
	}
	opts := &rein.Options{Store: journal.NewMemory(), Session: "s"}
	d := tooltest.Open(t, agent, opts)
	d.Fails("web_fetch", args{"url": "http://a.test/gone"}, "410")
	d.Is("web_fetch", args{"url": "http://a.test/1"}, "a.test")
	_ = d.Close()
	d = tooltest.Open(t, agent, opts)
	d.OK("web_fetch", args{"url": "http://A.test./2"})
	d.Is("web_fetch", args{"url": "http://a.test/?to=http://c.test/"}, "The page redirects to another host. To follow, fetch http://c.test/")
	d.Fails("web_fetch", args{"url": "http://c.test/"}, "Denied")
	d.Is("web_fetch", args{"url": "http://b.test/?to=http://a.test/"}, "(Redirected to http://a.test/)\na.test")
	if asked != "a.test c.test b.test " {
		t.Errorf("it asked about %s", asked)
	}
}

func TestARuleOnAHostHoldsForRedirectsAndSpellings(t *testing.T) {
	agent := new(network).agent(t, web.Toolset{}, sayHost)
	agent.Policy = rein.Policy{Deny: []string{"web_fetch(bad.test)"}, Ask: []string{"web_fetch"}, Allow: []string{"web_fetch(a.test)"}}
	d := tooltest.Open(t, agent, nil)
	for _, url := range []string{"bad.test/x", "http://BAD.test.:8080", "http://a.test@bad.test", "http://ｂad.test"} {
		d.Fails("web_fetch", args{"url": url}, "Denied")
	}
	d.Fails("web_fetch", args{"url": "http://a.test/?to=http://bad.test"}, "a rule forbids")
	if res := d.Play(llmtest.Call("web_fetch", `{"url":"http://other.test/a.test"}`)); res.Stop != rein.Paused {
		t.Errorf("the run ended %s", res.Stop)
	}
}

func TestAPageBecomesMarkdown(t *testing.T) {
	d := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `<!doctype html><title>People</title><script>track()</script><nav>Home</nav><header>Log in</header><main>
			<h1>Population</h1><p hidden>unseen</p><p>See <a href="more">snake_case</a>: 26<sup>1</sup></p><img src="data:image/png;base64,AAAA" alt="x">
			<table><caption>By year</caption><tr><th>State<th>Year<th>People
			<tr><td rowspan=2>A|B<td>2023<td><ul><li>1<li>2</ul><tr><td>2024<td>3<tr><td colspan=2>All<td>6</table>
			<table role=presentation><tr><td>left<td>right</table></main>`)
	})
	d.Is("web_fetch", args{"url": "http://a.test/stats/au#top"}, `Title: People

# Population

See [snake_case](http://a.test/stats/more): 26^1

By year

| State | Year | People |
|---|---|---|
| A\|B | 2023 | - 1 - 2 |
|  | 2024 | 3 |
| All |  | 6 |

left

right`)
}

func TestAnyCharsetIsRead(t *testing.T) {
	pad := strings.Repeat(" ", 2000)
	for _, c := range [][3]string{
		{"text/html; charset=ISO-8859-1", "caf\xe9", "café"},
		{"text/html", "<meta charset=shift_jis>\x93\xfa\x96\x7b", "日本"},
		{"text/html", pad + "café", "café"},
		{"application/json", pad + `{"a":"<é>"}`, pad + `{"a":"<é>"}`},
		{"text/csv", "\xff\xfe\xe9\x00", "é"},
	} {
		serve(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", c[0])
			fmt.Fprint(w, c[1])
		}).Is("web_fetch", args{"url": "http://a.test"}, c[2])
	}
}

func TestDocumentsAreKnownByTheirBytes(t *testing.T) {
	t.Parallel()
	d := tooltest.Open(t, new(network).agent(t, web.Toolset{CacheDir: pdfCache}, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/octet-stream")
		http.ServeFile(w, r, "../files/testdata"+r.URL.Path)
	}), nil)
	for name, want := range map[string]string{"paper.pdf": "Résumé of the year", "sales.xlsx": "Zürich,2024-02-01"} {
		if got := d.OK("web_fetch", args{"url": "http://a.test/" + name}); !strings.Contains(got, want) {
			t.Errorf("%s gave %q", name, got)
		}
	}
	if kept, err := os.ReadDir(pdfCache); len(kept) == 0 {
		t.Errorf("the engine did not use the cache: %v", err)
	}
}

func TestTheLaterPartsOfAPageFitTheFirst(t *testing.T) {
	var hits atomic.Int32
	agent := new(network).agent(t, web.Toolset{}, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, strings.Repeat(fmt.Sprint("é", hits.Add(1)), 3000))
	})
	agent.Limits.ResultBytes = 1400
	d, got := tooltest.Open(t, agent, nil), ""
	d.OK("web_fetch", args{"url": "http://a.test/other"})
	for offset, left := 0, 1; left > 0; {
		text, note, _ := strings.Cut(d.OK("web_fetch", args{"url": "http://a.test", "offset": offset}), "\n[")
		got, left = got+text, 0
		_, _ = fmt.Sscanf(note, "%d bytes more: fetch with offset %d.", &left, &offset)
	}
	if got != strings.Repeat("é2", 3000) {
		t.Errorf("the parts came to %d bytes after %d requests", len(got), hits.Load())
	}
	d.Fails("web_fetch", args{"url": "http://a.test", "offset": 9000}, "past the end")
	if text := d.OK("web_fetch", args{"url": "http://a.test/other", "offset": 3}); !strings.HasPrefix(text, "é1") {
		t.Errorf("the page that was begun before went on with %.9q", text)
	}
}

func TestAFetchIsBounded(t *testing.T) {
	handler := func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/slow":
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		case "/bomb":
			w.Header().Set("Content-Encoding", "gzip")
			z, _ := gzip.NewWriterLevel(w, gzip.BestSpeed)
			for err := error(nil); err == nil; {
				_, err = z.Write(make([]byte, 1<<20))
			}
		case "/loop":
			http.Redirect(w, r, "/loop", http.StatusFound)
		case "/binary":
			_, _ = io.WriteString(w, "\x7fELF\x00")
		case "/spans":
			fmt.Fprint(w, "<table><tr><td colspan=2000000000 rowspan=2000000000>x</table>", strings.Repeat("<blockquote>", 400), "a<br>b")
		default:
			http.Error(w, "no such thing", http.StatusNotFound)
		}
	}
	d := serve(t, handler)
	for path, want := range map[string]string{"bomb": "over 25 MB", "loop": "redirects", "binary": "not text", "absent": "404 Not Found. no such thing"} {
		d.Fails("web_fetch", args{"url": "http://a.test/" + path}, want)
	}
	if got := d.OK("web_fetch", args{"url": "http://a.test/spans"}); len(got) > 1000 {
		t.Errorf("one cell became %d bytes", len(got))
	}
	tooltest.Open(t, new(network).agent(t, web.Toolset{Timeout: 50 * time.Millisecond}, handler), nil).Fails("web_fetch", args{"url": "http://a.test/slow"}, "within 50ms")
}

func TestImagesBaseLinksAndLongTextsAreFetched(t *testing.T) {
	d := serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/p.png":
			_ = png.Encode(w, image.NewGray(image.Rect(0, 0, 2, 2)))
		case "/base":
			fmt.Fprint(w, `<html><base href="/docs/v2/"><a href="../up">Up</a>`)
		case "/text":
			fmt.Fprint(w, strings.Repeat("a line of text\n", 400_000))
		case "/docx":
			z := zip.NewWriter(w)
			part, _ := z.CreateHeader(&zip.FileHeader{Name: "word/document.xml"})
			fmt.Fprint(part, strings.Repeat("<p><t>"+strings.Repeat("a", 9999)+"</t></p>", 530))
			_ = z.Close()
		}
	})
	if got := d.Call("web_fetch", args{"url": "http://a.test/p.png"}); len(got.Media) != 1 || got.Media[0].Type != "image/png" {
		t.Errorf("the image came as %+v", got)
	}
	d.Is("web_fetch", args{"url": "http://a.test/base"}, "[Up](http://a.test/docs/up)")
	for _, c := range []struct {
		path   string
		offset int
		want   string
	}{{"text", 0, "a line of text\n\n["}, {"text", 5<<20 - 10, "past 5 MB"}, {"docx", 5<<20 - 10, "past 5 MB"}} {
		if got := d.OK("web_fetch", args{"url": "http://a.test/" + c.path, "offset": c.offset}); !strings.Contains(got, c.want) {
			t.Errorf("%+v gave %.200q", c, got)
		}
	}
}
