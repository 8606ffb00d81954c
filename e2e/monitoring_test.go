package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/cluster"
	"github.com/rouse-vm/rouse/internal/testbed"
	"github.com/rouse-vm/rouse/internal/testbed/needs"
)

func packaged(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("../packaging", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestTheAlertsAndTheDashboardPassPromtool(t *testing.T) {
	t.Parallel()
	needs.Programs(t, "promtool")
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	if err := json.Unmarshal([]byte(packaged(t, "dashboard.json")), &dashboard); err != nil || len(dashboard.Panels) == 0 {
		t.Fatalf("the dashboard has no panels: %v", err)
	}
	// As rules, the panels' queries are parsed as Prometheus would.
	rules, path := "groups:\n- name: dashboard\n  rules:\n", filepath.Join(t.TempDir(), "dashboard.yaml")
	for i, panel := range dashboard.Panels {
		for j, target := range panel.Targets {
			rules += fmt.Sprintf("  - {record: panel_%d_%d, expr: %q}\n", i, j, strings.ReplaceAll(target.Expr, "$__rate_interval", "1m"))
		}
	}
	if err := os.WriteFile(path, []byte(rules), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, args := range [][]string{{"check", "rules", "--lint-fatal", "../packaging/alerts.yaml", path}, {"test", "rules", "../packaging/alerts_test.yaml"}} {
		if got := testbed.Capture(exec.CommandContext(t.Context(), "promtool", args...)); got.Code != 0 {
			t.Errorf("promtool %q:\n%s%s", args, got.Stdout, got.Stderr)
		}
	}
	for _, alert := range regexp.MustCompile(`- alert: (\w+)`).FindAllStringSubmatch(packaged(t, "alerts.yaml"), -1) {
		if !strings.Contains(packaged(t, "alerts_test.yaml"), "alertname: "+alert[1]+"\n") {
			t.Errorf("%s has no test", alert[1])
		}
	}
}

func TestEveryMetricThatTheAlertsAndTheDashboardNameExists(t *testing.T) {
	l := sharedLife(t)
	needs.Programs(t, "promtool")
	l.app(api.Settings{})
	metrics := newContract(t, l.T).call(http.StatusOK, "GET /metrics", "").Body
	// A member of a cluster has these besides.
	registry, page := prometheus.NewRegistry(), httptest.NewRecorder()
	new(cluster.Roster).Register(registry)
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/", nil))
	metrics += page.Body.String()
	lint := exec.CommandContext(t.Context(), "promtool", "check", "metrics")
	lint.Stdin = strings.NewReader(metrics)
	if got := testbed.Capture(lint); got.Code != 0 {
		t.Errorf("promtool finds fault with the metrics:\n%s%s", got.Stdout, got.Stderr)
	}

	text := packaged(t, "alerts.yaml") + strings.ReplaceAll(packaged(t, "dashboard.json"), `\"`, `"`)
	selectors := regexp.MustCompile(`\b((?:rouse|process|go)_\w+)(\{[^}]*\})?`).FindAllStringSubmatch(text, -1)
	if len(selectors) < 20 {
		t.Fatalf("found only %q", selectors)
	}
	for _, selector := range selectors {
		series := regexp.MustCompile(`(?m)^` + selector[1] + `[ {].*`).FindString(metrics)
		if series == "" {
			t.Errorf("there is no metric %s", selector[1])
		}
		for _, label := range regexp.MustCompile(`(\w+)[=!]`).FindAllStringSubmatch(selector[2], -1) {
			if label[1] != "job" && label[1] != "instance" && !strings.Contains(series, label[1]+"=") {
				t.Errorf("%s has no label %s", series, label[1])
			}
		}
	}
}
