package rest

import (
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"sync"

	"github.com/danielgtaylor/huma/v2"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/rouse-vm/rouse/api"
)

const healthPath = "/healthz"

// registerService adds what lies outside /v1.
func (s *server) registerService(metrics prometheus.Gatherer) {
	health := serviceRoute(healthPath, "getHealth", "Check that requests can be served", "text/plain", huma.TypeString)
	health.Security = []map[string][]string{{}} // the empty requirement: no token
	s.stream(health, func(w http.ResponseWriter, _ *http.Request) error {
		_, err := io.WriteString(w, "ok\n")
		return err
	})

	if metrics != nil {
		s.document(needs(serviceRoute("/metrics", "getMetrics", "Read the Prometheus metrics", "text/plain", huma.TypeString), api.CapabilityMetrics))
		s.mux.Handle("GET /metrics", promhttp.HandlerFor(metrics, promhttp.HandlerOpts{
			ErrorLog:      slog.NewLogLogger(s.log.Handler(), slog.LevelError),
			ErrorHandling: promhttp.ContinueOnError,
		}))
	}

	document := sync.OnceValues(func() (json.RawMessage, error) { return json.Marshal(s.api.OpenAPI()) })
	s.stream(filtered(serviceRoute("/openapi.json", "getOpenAPI", "Read this document", "application/json", huma.TypeObject)),
		func(w http.ResponseWriter, _ *http.Request) error {
			data, err := document()
			if err != nil {
				return err
			}
			return writeJSON(w, data)
		})
}

func serviceRoute(path, id, summary, mediaType, schemaType string) huma.Operation {
	op := route(http.MethodGet, path, "Service", id, summary)
	op.Responses = map[string]*huma.Response{
		"200": {Description: "OK", Content: map[string]*huma.MediaType{mediaType: {Schema: &huma.Schema{Type: schemaType}}}},
	}
	return op
}
