package trust

import (
	"crypto/tls"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const word = "0123456789abcdefghijklmnopqrstuvwxyz+/="

func identityOf(t *testing.T, text, node string) Identity {
	t.Helper()
	key, keyErr := ParseKey(text)
	identity, err := key.Identity(node)
	if err := errors.Join(keyErr, err); err != nil {
		t.Fatal(err)
	}
	return identity
}

func shakeHands(t *testing.T, client, server *tls.Config) error {
	t.Helper()
	listener, err := tls.Listen("tcp", "127.0.0.1:0", server)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	served := make(chan error)
	go func() {
		conn, err := listener.Accept()
		if err == nil {
			err = errors.Join(conn.(*tls.Conn).Handshake(), conn.(*tls.Conn).NetConn().Close())
		}
		served <- err
	}()
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	return errors.Join(tls.Client(conn, client).Handshake(), <-served)
}

func TestOnlyMembersConnectAndOnlyToTheNodeThatTheyMean(t *testing.T) {
	router, node, stranger := identityOf(t, word, ""), identityOf(t, word, "a"), identityOf(t, word+"x", "a")
	if err := shakeHands(t, router.Client("a"), node.Server()); err != nil {
		t.Fatal(err)
	}
	trusting := stranger.Client("a")
	trusting.RootCAs = node.roots
	for name, err := range map[string]error{
		"another node":            shakeHands(t, router.Client("b"), node.Server()),
		"a router as a node":      shakeHands(t, node.Client(""), router.Server()),
		"a server of another key": shakeHands(t, router.Client("a"), stranger.Server()),
		"a client of another key": shakeHands(t, trusting, node.Server()),
	} {
		if err == nil {
			t.Errorf("%s was accepted", name)
		}
	}
}

func TestASealOpensOnlyWithItsKeyKindAndLabel(t *testing.T) {
	key, other := Key{[]byte(word)}, Key{[]byte(word + "x")}
	sealed := key.Sealer("kind").Seal("label", []byte("text"))
	if got, err := key.Sealer("kind").Open("label", sealed); err != nil || string(got) != "text" {
		t.Fatalf("got %q, %v", got, err)
	}
	_, byKey := other.Sealer("kind").Open("label", sealed)
	_, byKind := key.Sealer("other").Open("label", sealed)
	_, byLabel := key.Sealer("kind").Open("other", sealed)
	_, byLength := key.Sealer("kind").Open("label", sealed[:3])
	for i, err := range []error{byKey, byKind, byLabel, byLength} {
		if !errors.Is(err, ErrForeign) {
			t.Errorf("case %d gave %v", i, err)
		}
	}
}

func TestAKeyFileIsTheSameHoweverItWasSaved(t *testing.T) {
	path := filepath.Join(t.TempDir(), "cluster.key")
	read := func(text string) (Key, error) {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return ReadKey(path)
	}
	utf16 := "\xff\xfe" + strings.Join(strings.Split(word+"\r\n", ""), "\x00") + "\x00"
	for _, text := range []string{word + "\n", "\ufeff" + word + "\r\n", "  " + word + " \n\n", utf16} {
		if key, err := read(text); err != nil || key.AdminToken() != (Key{[]byte(word)}).AdminToken() {
			t.Errorf("%q gave another key, or %v", text, err)
		}
	}
	for _, text := range []string{"", "hunter2", word + "\n" + word, strings.Repeat(word, 10)} {
		if _, err := read(text); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gave %v", text, err)
		}
	}
}

func FuzzParseKey(f *testing.F) {
	f.Add(word)
	f.Fuzz(func(t *testing.T, text string) {
		if key, err := ParseKey(text); err == nil && (len(key.secret) < 32 || len(key.AdminToken()) != 26) {
			t.Fatalf("%q was accepted", text)
		}
	})
}
