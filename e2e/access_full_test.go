//go:build full

package e2e

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
	"github.com/rouse-vm/rouse/internal/testbed/vite"
)

func init() { testbed.Prefetch(vite.Fetch) }

// browser is a tab of a headless Chromium, which sends every host name to loopback.
type browser struct {
	accessRig
	tab context.Context
}

func (r accessRig) browser() browser {
	r.t.Helper()
	path, err := exec.LookPath("chromium")
	r.Check(err)
	// The defaults turn off its background traffic, and its own sandbox only for root.
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.WSURLReadTimeout(testbed.Limit),
		chromedp.Flag("host-resolver-rules", "MAP * 127.0.0.1"), chromedp.Flag("no-proxy-server", true), chromedp.Flag("disable-quic", true))
	ctx, stop := chromedp.NewExecAllocator(context.WithoutCancel(r.t.Context()), options...)
	r.t.Cleanup(stop)
	tab, closeTab := chromedp.NewContext(ctx, chromedp.WithErrorf(func(string, ...any) {}))
	r.t.Cleanup(closeTab)
	r.Check(chromedp.Run(tab))
	return browser{r, tab}
}

func (b browser) try(action chromedp.Action) error {
	ctx, cancel := context.WithTimeout(b.tab, testbed.Limit)
	defer cancel()
	return chromedp.Run(ctx, action)
}

func (b browser) open(address string) {
	b.t.Helper()
	b.Check(b.try(chromedp.Navigate(strings.TrimSpace(address))))
}

// eval returns an expression's value as text, once any promise has settled, or else the error.
func (b browser) eval(expression string) (text string) {
	wait := func(p *runtime.EvaluateParams) *runtime.EvaluateParams { return p.WithAwaitPromise(true) }
	if err := b.try(chromedp.Evaluate("(async () => String(await ("+expression+")))()", &text, wait)); err != nil {
		return err.Error()
	}
	return text
}

func (b browser) want(expression, want string) {
	b.t.Helper()
	if got := b.eval(expression); got != want {
		b.t.Errorf("%s is %q, want %q", expression, got, want)
	}
}

func (b browser) awaitText(want string) {
	b.t.Helper()
	b.Eventually("the page says "+want, func() bool { return strings.Contains(b.eval("document.body.innerText"), want) })
}

func (r accessRig) write(ref, path, content string) {
	r.t.Helper()
	_, err := r.Client.WriteFile(r.t.Context(), ref, path, strings.NewReader(content), api.WriteOptions{})
	r.Check(err)
}

func TestAccessViteReloadsHotInABrowserAfterAParkAndWake(t *testing.T) {
	// Vite lets in any name under localhost.
	r := accessRig{cliUser{testbed.New(t, "--domain", "sandboxes.test"), t}}
	image, err := vite.Image()
	r.Check(err)
	archive := filepath.Join(t.TempDir(), "vite.tar")
	r.Check(tarball.WriteToFile(archive, name.MustParseReference("vite:test"), image))
	r.Run("image", "import", "vite", archive)
	sb := r.Create(api.CreateRequest{Name: "dev", Settings: api.Settings{
		Image: "vite", Ports: []api.Port{{Port: 5173}}, Command: api.ShellCommand("cd " + vite.Dir + " && exec node node_modules/vite/bin/vite.js"),
	}})
	say := func(text string) {
		r.write("dev", vite.Dir+"/main.js", fmt.Sprintf("document.body.textContent = %q\nimport.meta.hot.accept()\n", text))
	}
	say("first words")
	r.write("dev", vite.Dir+"/index.html", `<!doctype html><body><script type="module" src="/main.js"></script>`)
	var blocked testbed.Reply
	r.Eventually("Vite listens", func() bool {
		blocked = r.fetch(sb.Ports[0].URL, "Rouse-Token", r.Token)
		return blocked.Status != http.StatusBadGateway
	})
	if blocked.Status != http.StatusForbidden || !strings.Contains(blocked.Body, "allowedHosts") {
		t.Fatalf("without the rewrite, Vite gave %+v", blocked)
	}
	r.Run("ports", "open", "dev", "5173:host=localhost")
	r.Park("dev")

	b := r.browser()
	var connected atomic.Bool
	chromedp.ListenTarget(b.tab, func(event any) {
		if logged, ok := event.(*runtime.EventConsoleAPICalled); ok && len(logged.Args) > 0 && strings.Contains(string(logged.Args[0].Value), "[vite] connected") {
			connected.Store(true)
		}
	})
	b.open(r.Run("url", "dev", "5173"))
	b.awaitText("first words")
	b.want("location.href + document.cookie", sb.Ports[0].URL+"/")
	// Only a hot update changes the text and keeps the window's variables.
	reloadsHot := func(text string) {
		t.Helper()
		b.Eventually("Vite's WebSocket is open", func() bool { return connected.Swap(false) })
		b.eval("window.kept = true")
		say(text)
		b.awaitText(text)
		b.want("window.kept", "true")
	}
	reloadsHot("second words")

	// The park cuts the WebSocket. Vite's client then polls, which is what wakes it, and loads the page again.
	node := func() string {
		return r.Run("exec", "dev", "--", "sh", "-c", "grep -hF '(node)' /proc/[0-9]*/stat | cut -d' ' -f1,22")
	}
	process := node()
	r.Park("dev")
	b.Eventually("the page has come back", func() bool { return b.eval("window.kept + document.body.innerText") == "undefinedsecond words" })
	reloadsHot("third words")
	if again := node(); process == "" || again != process {
		t.Errorf("Vite was process %q, and is %q", process, again)
	}
}

func TestAccessASiblingsPageCannotUseTheBrowsersCookie(t *testing.T) {
	// Browsers say who is asking to the first, and not to the second.
	for _, domain := range []string{"sandboxes.localhost", "sandboxes.test"} {
		t.Run(domain, func(t *testing.T) {
			r := accessRig{cliUser{testbed.New(t, "--domain", domain), t}}
			private, sibling := r.app("private", "8080").Ports[0].URL, r.app("sibling", "8080:public").Ports[0].URL
			b := r.browser()
			b.open(r.Run("url", "private", "8080"))
			b.want(`fetch("/count", {method: "POST"}).then(r => r.text())`, "1")
			// The page is left first, since it may yet ask for its icon.
			b.open(sibling)
			r.Park("private")

			b.want(`fetch("/echo").then(r => r.text()).then(text => text.includes("rouse_"))`, "false")
			b.eval(fmt.Sprintf(`document.cookie = "rouse_session=planted; path=/count; domain=%s"`, domain))
			b.want(fmt.Sprintf(`(async to => {
				const add = (tag, fields) => new Promise(done => document.body.append(Object.assign(document.createElement(tag), fields, {onload: done, onerror: done})))
				await fetch(to, {credentials: "include"}).catch(() => {})
				await fetch(to, {credentials: "include", method: "POST", mode: "no-cors", referrerPolicy: "no-referrer"}).catch(() => {})
				await new Promise(done => new WebSocket(to.replace("http", "ws")).onclose = done)
				await add("script", {src: to})
				await add("img", {src: to})
				document.body.append(Object.assign(document.createElement("form"), {action: to, method: "POST"}))
				return "tried"
			})(%q)`, private+"/count"), "tried")
			b.eval("document.forms[0].submit()")
			b.awaitText("cannot be opened that way")
			r.wantParked("private")

			// What hides where it comes from may be asked for, and still cannot be used.
			b.open(sibling)
			b.want(fmt.Sprintf(`fetch(%q, {credentials: "include", mode: "no-cors", referrerPolicy: "no-referrer"}).then(r => r.type, () => "blocked")`, private+"/instance"),
				map[bool]string{true: "opaque", false: "blocked"}[strings.HasSuffix(domain, "localhost")])
			b.eval(fmt.Sprintf("location.href = %q", private+"/count"))
			b.Eventually("a link leads there", func() bool { return b.eval("location.origin + document.body.innerText") == private+"2" })

			// The browser sends the cookie to any TCP port of that host name.
			published := testbed.FreeAddress()
			r.Run("ports", "open", "sibling", "8080:publish="+published)
			if b.try(chromedp.Navigate(strings.TrimSuffix(private, portOf(r.Listen))+portOf(published)+"/count")) == nil {
				t.Error("a sibling's published port answered a request with the cookie")
			}
			b.open("http://" + published + "/count")
			b.want("document.body.innerText", "1")
		})
	}
}

// With ROUSE_SCREENSHOTS set to a folder, it also saves a picture of each page there.
func TestAccessBrowsersGetErrorPages(t *testing.T) {
	r := accessRig{cliUser{testbed.New(t, "--port-wait", "2s"), t}}
	r.app("web", "8080")
	r.Run("ports", "open", "web", "9000:public", "9001:public:no-wake")
	r.Park("web")
	b := r.browser()
	sees := func(name, address, headline, detail string, width int64) {
		t.Helper()
		r.Check(b.try(chromedp.EmulateViewport(width, 560)))
		b.open(address)
		b.want(fmt.Sprintf("document.title + document.body.innerText.includes(%q)", detail), headline+"true")
		b.want("document.documentElement.scrollWidth <= innerWidth", "true")
		if dir := os.Getenv("ROUSE_SCREENSHOTS"); dir != "" {
			var picture []byte
			r.Check(b.try(chromedp.CaptureScreenshot(&picture)))
			r.Check(os.WriteFile(filepath.Join(dir, name+".png"), picture, 0o644))
		}
	}
	sees("private", r.URL("web", 8080), "This page is private", "rouse url", 900)
	sees("spent", r.URL("web", 8080)+"/?rouse_ticket=old", "This page is private", "has been used", 360)
	sees("parked", r.URL("web", 9001), "This sandbox is parked", "Try again", 900)
	sees("deaf", r.URL("web", 9000), "The app is not listening", "port 9000", 900)
	sees("unknown", r.URL(strings.Repeat("x", 57), 80), "Nothing is served at this address", "no sandbox", 360)
	r.Run("capability", "disable", "preview")
	sees("off", r.URL("web", 8080), "Previews are turned off", "rouse port-forward", 900)
}
