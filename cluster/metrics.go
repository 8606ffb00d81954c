package cluster

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// Register adds the roster's metrics to a registry.
func (r *Roster) Register(registry prometheus.Registerer) {
	for status, up := range map[string]bool{"up": true, "down": false} {
		promauto.With(registry).NewGaugeFunc(prometheus.GaugeOpts{
			Name: "rouse_cluster_nodes", Help: "Nodes, by whether this member can reach them.", ConstLabels: prometheus.Labels{"status": status},
		}, func() (count float64) {
			for _, peer := range r.Peers() {
				if peer.Up() == up {
					count++
				}
			}
			return count
		})
	}
	promauto.With(registry).NewGaugeFunc(prometheus.GaugeOpts{
		Name: "rouse_cluster_redis_up", Help: "Whether this member's last reading of the nodes from Redis worked.",
	}, func() float64 {
		if r.RedisUp() {
			return 1
		}
		return 0
	})
}
