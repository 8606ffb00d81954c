package access

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/store"
)

const admin = "the-admin-token"

// failer is what testing and rapid have in common.
type failer interface{ Fatal(...any) }

type rig struct {
	*Keys
	t    failer
	path string
}

func newRig(t failer, dir string) *rig {
	r := &rig{t: t, path: filepath.Join(dir, "db")}
	r.open()
	return r
}

func (r *rig) check(err error) {
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) open() {
	db, err := store.Open(r.path, slog.New(slog.DiscardHandler))
	r.check(err)
	r.Keys, err = Open(db, admin)
	r.check(err)
}

func (r *rig) close() {
	r.Close()
	r.check(r.db.Close())
}

func (r *rig) issue(issuer string, kind api.TokenKind, life time.Duration) api.NewToken {
	made, err := r.Issue(r.Find(issuer), api.Token{Kind: kind}, life)
	r.check(err)
	return made
}

func TestTheDatabaseHoldsNoSecretAndNoTicket(t *testing.T) {
	r := newRig(t, t.TempDir())
	session, ticket := r.issue(admin, api.TokenSession, 0), r.issue(admin, api.TokenTicket, time.Hour)
	r.close()
	stored, err := os.ReadFile(r.path)
	r.check(err)
	if !bytes.Contains(stored, []byte(session.ID)) || bytes.Contains(stored, []byte(strings.TrimPrefix(session.Secret, secretPrefix))) || bytes.Contains(stored, []byte(admin)) {
		t.Error("it holds a secret, or not the token")
	}
	r.open()
	defer r.close()
	if r.Find(session.Secret) == nil || r.Find(ticket.Secret) != nil {
		t.Error("the token must outlast a restart, and the ticket must not")
	}
}

func TestNothingOutlastsItsIssuer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, t.TempDir())
		session := r.issue(admin, api.TokenSession, time.Hour)
		link := r.issue(session.Secret, api.TokenLink, 0)
		cookie, err := r.Redeem(r.Find(r.issue(session.Secret, api.TokenTicket, TicketLife).Secret))
		r.check(err)
		r.close()
		r.open()
		defer r.close()

		time.Sleep(time.Hour - time.Second)
		var lives []context.Context
		for _, made := range []api.NewToken{session, link, cookie} {
			lives = append(lives, r.Find(made.Secret).Life)
		}
		time.Sleep(time.Second)
		synctest.Wait()
		for _, life := range lives {
			if !errors.Is(context.Cause(life), errExpired) {
				t.Errorf("its life gave %v", context.Cause(life))
			}
		}
		if left, err := rows.All(r.db); len(left) > 0 || err != nil || len(r.issued) > 0 {
			t.Errorf("left over: %v, %v, %v", left, r.issued, err)
		}
	})
}

func TestOneTokenCannotUseUpAnothersRoom(t *testing.T) {
	r := newRig(t, t.TempDir())
	defer r.close()
	greedy := r.issue(admin, api.TokenSession, 0).Secret
	for range maxIssued {
		r.issue(greedy, api.TokenTicket, time.Hour)
	}
	if _, err := r.Issue(r.Find(greedy), api.Token{Kind: api.TokenTicket}, time.Hour); api.CodeOf(err) != api.CodeTooLarge {
		t.Errorf("got %v", err)
	}
	r.issue(admin, api.TokenTicket, time.Hour)
}

func TestExactlyTheCredentialsThatWereNotEndedAreLive(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		r := newRig(rt, t.TempDir())
		defer func() { r.close() }()
		var all []api.NewToken
		live := map[string]bool{}
		end := func(selects func(api.NewToken) bool) {
			for _, made := range all {
				live[made.ID] = live[made.ID] && !selects(made)
			}
		}
		caller := func(t *rapid.T) api.NewToken {
			sessions := slices.DeleteFunc(slices.Clone(all), func(m api.NewToken) bool { return m.Kind != api.TokenSession || !live[m.ID] })
			return rapid.SampledFrom(append(sessions, api.NewToken{Secret: admin})).Draw(t, "caller")
		}
		sandbox := rapid.SampledFrom([]string{"a", "b"})
		rt.Repeat(map[string]func(*rapid.T){
			"issue": func(t *rapid.T) {
				issuer, token := caller(t), api.Token{Kind: api.TokenLink, SandboxID: sandbox.Draw(t, "sandbox")}
				if issuer.ID == "" && rapid.Bool().Draw(t, "session") {
					token.Kind = api.TokenSession
				} else if issuer.ID != "" {
					token.SandboxID = issuer.SandboxID
				}
				made, err := r.Issue(r.Find(issuer.Secret), token, 0)
				r.check(err)
				all, live[made.ID] = append(all, made), true
			},
			"revoke": func(t *rapid.T) {
				by, target := caller(t), rapid.SampledFrom(append(slices.Clone(all), api.NewToken{})).Draw(t, "target")
				may := live[target.ID] && (by.ID == "" || by.ID == target.ID || by.ID == target.IssuerID)
				if err := r.Revoke(r.Find(by.Secret), target.ID); (err == nil) != may {
					t.Fatalf("got %v", err)
				}
				end(func(m api.NewToken) bool { return may && (m.ID == target.ID || m.IssuerID == target.ID) })
			},
			"remove": func(t *rapid.T) {
				id := sandbox.Draw(t, "sandbox")
				r.RevokeSandbox(id)
				end(func(m api.NewToken) bool { return m.SandboxID == id })
			},
			"": func(t *rapid.T) {
				for _, made := range all {
					if (r.Find(made.Secret) != nil) != live[made.ID] {
						t.Fatalf("%+v: want live to be %v", made.Token, live[made.ID])
					}
				}
			},
		})
		before := r.List(r.Find(admin), "")
		r.close()
		r.open()
		if after := r.List(r.Find(admin), ""); !slices.EqualFunc(before, after, func(a, b api.Token) bool { return a.ID == b.ID }) {
			rt.Fatalf("a restart made %v of %v", after, before)
		}
	})
}

func FuzzALinksPathCannotMoveItsTicket(f *testing.F) {
	for _, path := range []string{"", "/a b?c=d e#f?g", "//elsewhere.test", "@elsewhere.test", "/?", "/#"} {
		f.Add(path)
	}
	f.Fuzz(func(t *testing.T, path string) {
		address, err := LinkURL("http://80-web.test:8080", api.Port{}, api.LinkRequest{Path: path})
		if err != nil {
			return
		}
		link, err := url.Parse(WithTicket(address, "secret"))
		if err != nil || link.Host != "80-web.test:8080" || !strings.HasSuffix("&"+link.RawQuery, "&rouse_ticket=secret") {
			t.Errorf("%q gave %v, %v", path, link, err)
		}
	})
}
