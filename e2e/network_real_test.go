//go:build full

package e2e

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
)

// serveTLS serves HTTP/1 and HTTP/2 on port 443 for the whole zone, and returns the certificate.
func (w *world) serveTLS(address netip.Addr, handler http.Handler) (certificate []byte) {
	w.t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	w.Check(err)
	template := &x509.Certificate{
		DNSNames: []string{"*." + w.zone}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		IsCA: true, BasicConstraintsValid: true,
	}
	template.Subject.CommonName = w.zone
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	w.Check(err)
	server := &http.Server{Handler: handler, TLSConfig: &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}}}
	listener, err := w.host.Listen(address.String() + ":443")
	w.Check(err)
	go func() { _ = server.ServeTLS(listener, "", "") }()
	w.t.Cleanup(func() { _ = server.Close() })
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

// makeSite leaves a git repository and an apt repository in /site. The guest makes
// them, so that the host needs no tools.
const makeSite = `mkdir -p /site/apt /work/pkg/DEBIAN /work/pkg/usr/share && cd /work
git init -q -b main repo && echo 'from git' > repo/README && git -C repo add . && git -C repo -c user.name=test -c user.email=test@localhost commit -qm first
git clone -q --bare repo /site/repo.git && git -C /site/repo.git update-server-info
printf 'Package: greeting\nVersion: 1\nArchitecture: all\nMaintainer: test\nDescription: test\n' > pkg/DEBIAN/control
echo 'from apt' > pkg/usr/share/greeting && dpkg-deb -Zgzip -b pkg /site/apt/greeting.deb && cd /site/apt
{ cat /work/pkg/DEBIAN/control; echo "Filename: ./greeting.deb"; echo "Size: $(wc -c < greeting.deb)"; echo "SHA256: $(sha256sum < greeting.deb | cut -c-64)"; } > Packages`

func TestNetworkServesRealCurlDigGitAndApt(t *testing.T) {
	t.Parallel()
	w := newWorld(t, testbed.New(t, "--dns-upstream", testbed.Upstream))
	pullDebian(t, w.T)
	address, elsewhere := w.address(), w.address()
	www, denied, many := w.publish("www", address), w.publish("denied", address), w.name("many")
	var records []string
	for i := range 100 {
		records = append(records, fmt.Sprintf("%s. 300 A 44.197.1.%d", many, i+1))
	}
	w.answer(many, records...)
	request := debianSandbox("sleep", "infinity")
	request.Memory, request.NetworkPolicy = 512*api.MiB, new(allowNames(www, many))
	id, dir := w.Create(request).ID, t.TempDir()
	runScript(w.T, id, makeSite)
	w.Run("cp", id+":/site", dir+"/site")
	large, err := io.ReadAll(seededBytes(32 * api.MiB))
	w.Check(err)

	site := http.NewServeMux()
	site.Handle("/", http.FileServer(http.Dir(dir+"/site")))
	site.HandleFunc("/large", func(reply http.ResponseWriter, r *http.Request) {
		http.ServeContent(reply, r, "", time.Time{}, bytes.NewReader(large))
	})
	site.HandleFunc("/sum", func(reply http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(reply, "%s %x\n", r.Proto, sha256.Sum256(body))
	})
	site.Handle("/away", http.RedirectHandler("http://"+denied+"/sum", http.StatusFound))
	plain := w.listen(address, 80)
	go func() { _ = http.Serve(plain, site) }()
	w.Check(os.WriteFile(dir+"/ca.pem", w.serveTLS(address, site), 0o644))
	w.Run("cp", dir+"/ca.pem", id+":/ca.pem")
	decoy := w.serveEcho(elsewhere, 443)

	sum, empty := fmt.Sprintf("%x", sha256.Sum256(large)), fmt.Sprintf("%x", sha256.Sum256(nil))
	const setUp = "export CURL_CA_BUNDLE=/ca.pem GIT_SSL_CAINFO=/ca.pem; cd /tmp; "
	names := strings.NewReplacer("WWW", www, "DENIED", denied, "MANY", many, "ADDRESS", address.String(), "ELSEWHERE", elsewhere.String())
	for _, c := range []struct{ name, script, want string }{
		{"curl downloads", "curl -fsS https://WWW/large | sha256sum; curl -fsS -o large http://WWW/large; sha256sum < large", sum + "  -\n" + sum + "  -\n"},
		{"curl uploads", "curl -fsS -T large http://WWW/sum; curl -fsS -T - http://WWW/sum < large; curl -fsS -T large https://WWW/sum",
			"HTTP/1.1 " + sum + "\nHTTP/1.1 " + sum + "\nHTTP/2.0 " + sum + "\n"},
		{"curl reaches the name's address", "curl -fsS --resolve WWW:443:ELSEWHERE https://WWW/sum", "HTTP/2.0 " + empty + "\n"},
		// These are its exit codes for a name, a handshake and a read that fail.
		{"curl is refused", `curl -s https://DENIED/ || echo $?; curl -s --resolve DENIED:443:ADDRESS https://DENIED/ || echo $?; curl -sk https://ADDRESS/ || echo $?
			curl -s -H 'Host: DENIED' http://WWW/ || echo $?; curl -sL http://WWW/away || echo $?`, "6\n35\n35\n56\n6\n"},
		{"dig", "dig +short WWW; dig +short +tcp @ELSEWHERE WWW; dig +short MANY | grep -c ^44; dig +noedns +ignore MANY | grep -o ' tc '", names.Replace("ADDRESS\nADDRESS\n100\n tc \n")},
		{"dig is refused", "for query in DENIED '+tcp DENIED' 'WWW AAAA' 'WWW HTTPS'; do dig $query | grep -o 'status: [A-Z]*\\|ANSWER: [0-9]*' | xargs; done",
			"status: NXDOMAIN ANSWER: 0\nstatus: NXDOMAIN ANSWER: 0\nstatus: NOERROR ANSWER: 0\nstatus: NOERROR ANSWER: 0\n"},
		{"git", "git clone -q https://WWW/repo.git; cat repo/README; git clone -q https://DENIED/repo.git other 2>&1 | grep -o 'Could not resolve'", "from git\nCould not resolve\n"},
		{"apt", `echo 'deb [trusted=yes] http://WWW/apt ./' > /etc/apt/sources.list; apt-get -qq update; apt-get -qq install greeting >/dev/null; cat /usr/share/greeting
			echo 'deb [trusted=yes] http://DENIED/apt ./' > /etc/apt/sources.list; apt-get -o Acquire::Retries=0 update 2>&1 | grep -om1 'Could not resolve'`, "from apt\nCould not resolve\n"},
	} {
		t.Run(c.name, func(t *testing.T) { wantText(t, runScript(w.For(t), id, setUp+names.Replace(c.script)), c.want) })
	}
	w.untouched(decoy)
	if n := w.timesAsked(denied); n > 0 || strings.Contains(plain.received(), "Host: "+denied) {
		t.Errorf("the denied name was looked up %d times, or reached the origin", n)
	}
}
