package rest

import (
	"cmp"
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/ingress"
	"github.com/rouse-vm/rouse/internal/grant"
)

func (s *server) registerAudit() {
	list := route(http.MethodGet, "/v1/audit", "Operations and events", "listAudit", "List who did what, oldest first")
	list.Description = "The page always has a next, from which later entries follow. An empty page is the end."
	huma.Register(s.api, list, func(ctx context.Context, in *struct {
		Sandbox string    `query:"sandbox" doc:"Only what was about the sandbox with this ID or name."`
		TokenID string    `query:"token_id" doc:"Only what the token with this ID did. The admin token's is admin."`
		Refused bool      `query:"refused" doc:"Only what got a status of 400 or above."`
		Since   time.Time `query:"since"`
		Paged
	}) (*reply[api.Page[api.AuditEntry]], error) {
		return answerPage(s.controller.Audit(ctx, api.AuditFilter{
			Sandbox: in.Sandbox, TokenID: in.TokenID, Refused: in.Refused, Since: in.Since, Paging: in.paging(),
		}))
	})
}

// Audited records the tunnels that the router serves at its own address as the API,
// which New returned, records its own.
func Audited(handler http.Handler, tunnels ingress.Tunnels) ingress.Tunnels {
	return auditedTunnels{tunnels, handler.(*server)}
}

type auditedTunnels struct {
	ingress.Tunnels
	server *server
}

func (t auditedTunnels) Serve(w http.ResponseWriter, r *http.Request) error {
	secret := cmp.Or(grant.Bearer(r), strings.TrimSpace(r.Header.Get(ingress.TokenHeader)))
	caller, _ := t.server.keys.Authenticate(secret)
	x := t.server.begin(w, r, caller, secret)
	err := t.Tunnels.Serve(x, r)
	if err != nil {
		x.entry.Code = problemFor(err).body.Code
		x.conclude(x.entry.Code.HTTPStatus())
	}
	return err
}
