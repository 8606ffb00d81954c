package e2e

import (
	"net/http"
	"testing"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
)

func TestAccessPortChangesEndTheStreamsThatTheyShutOut(t *testing.T) {
	r := sharedAccess(t)
	address := r.app("changing", "8080:public").Ports[0].URL
	if got := r.Run("url", "changing", "8080"); got != address+"\n" {
		t.Errorf("a public port's URL is %q", got)
	}
	anonymous, withToken := r.echoing(address, "A: b"), r.echoing(address, "Rouse-Token: "+r.Token)
	r.Run("rename", "changing", "changed")
	r.Run("ports", "open", "changed", "9000")
	r.wantEcho(anonymous)

	r.Run("ports", "open", "changed", "8080")
	r.wantClosed(anonymous)
	r.wantEcho(withToken)
	r.Run("ports", "close", "changed", "8080")
	r.wantClosed(withToken)

	r.Park("changed")
	r.Run("ports", "open", "changed", "8080:public:host=LocalHost")
	r.wantParked("changed")
	address = r.URL("changed", 8080)
	echo := fromJSON[testbed.Echo](t, r.fetch(address+"/echo", "Origin", address).Body)
	if echo.Host != "localhost" || echo.Header.Get("Origin") != "http://localhost" || "http://"+echo.Header.Get("X-Forwarded-Host") != address {
		t.Errorf("the app got %+v", echo)
	}
	r.echoing(address, "Origin: "+address)
}

func TestAccessACustomDomainHasOneOwnerAndIsNotInherited(t *testing.T) {
	r := sharedAccess(t)
	const address = "http://owned.example.com"
	r.app("domain-owner", "8080:public:domain=Owned.Example.com.")
	r.Park("domain-owner")
	r.wantBody(r.fetch(address), "domain-owner")
	r.sees(`domain=owned\.example\.com$`, "ports list domain-owner")

	r.RemoveLater("domain-child")
	child := printed[[]api.Sandbox](r.cliUser, "fork domain-owner --name domain-child")[0]
	if len(child.Ports) != 1 || child.Ports[0].Domains != nil || !child.Ports[0].Public {
		t.Errorf("the fork has %+v", child.Ports)
	}
	r.fails(api.CodeAlreadyExists, "domain-owner", "ports open domain-child 8080:domain=owned.example.com")
	r.fails(api.CodeAlreadyExists, "domain-owner", "new --port 80:domain=owned.example.com")

	r.Run("ports", "open", "domain-owner", "8080:public")
	r.wantRefusal(r.fetch(address), api.CodeNotFound, "custom domain")
	r.Run("ports", "open", "domain-child", "8080:domain=owned.example.com")
	r.wantRefusal(r.fetch(address), api.CodeUnauthorized, "private")
	r.wantBody(r.fetch(address+"/hostname", "Rouse-Token", r.Token), child.ID)
}

func TestAccessAHealthProbeNeitherWakesNorKeepsAwake(t *testing.T) {
	r := sharedAccess(t)
	address := r.app("probed", "8080:public:no-wake-path=/count:no-wake-path=/robots.txt").Ports[0].URL
	r.wantBody(r.fetch(address+"/count"), "1")
	r.Run("set", "probed", "--idle-ttl", "1s")
	// The probes come far more often than the TTL, and straight through the park.
	r.Eventually("it parks", func() bool {
		got := r.fetch(address + "/count")
		if got.Status != http.StatusOK {
			t.Fatalf("a probe got %+v", got)
		}
		return got.Header.Get("Rouse-Status") == string(api.StatusParked)
	})
	r.wantBody(r.fetch(address+"/robots.txt"), "User-agent: *\nDisallow: /\n")
	r.wantParked("probed")
	if got := r.fetch(address); got.Body != "probed" || got.Header.Get("Rouse-Wake") == "" {
		t.Errorf("another path gave %+v", got)
	}
}

func TestAccessARequestWaitsUntilTheAppSaysThatItIsReady(t *testing.T) {
	r := sharedAccess(t)
	request := testbed.App()
	// It listens well before it has its pages.
	request.Command = api.ShellCommand(`rm -rf /www; mkdir /www; cd /www; httpd -p 8080; sleep 2; printf warm > page; touch ready; exec sleep 1d`)
	request.Ports[0].ReadyPath = "/ready"
	sb := r.Create(request)
	r.wantBody(r.fetch(sb.Ports[0].URL+"/page"), "warm")
	r.ParkCold(sb.ID)
	r.wantBody(r.fetch(sb.Ports[0].URL+"/page"), "warm")
	r.Park(sb.ID)
	r.wantBody(r.fetch(sb.Ports[0].URL+"/page"), "warm")
}
