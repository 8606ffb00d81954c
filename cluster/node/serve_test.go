package node

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/rouse-vm/rouse/cluster"
	"github.com/rouse-vm/rouse/ingress"
)

func TestOnlyTheOwnerServesWhatIsMeantForIt(t *testing.T) {
	served := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })
	for owner, want := range map[bool]int{true: http.StatusNoContent, false: http.StatusMisdirectedRequest} {
		n := new(Node)
		n.state.Store(&State{Owner: owner})
		request, answer := httptest.NewRequestWithContext(t.Context(), http.MethodDelete, "/v1/tokens/tok1", nil), httptest.NewRecorder()
		request.Header.Set(ingress.RelayHeader, cluster.DoorOwner)
		if n.Handler(Doors{API: served}).ServeHTTP(answer, request); answer.Code != want {
			t.Errorf("as the owner or not (%t), it answered %d", owner, answer.Code)
		}
	}
}
