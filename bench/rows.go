package main

import (
	"slices"
	"time"

	"github.com/rouse-vm/rouse/api"
)

// The baselines.
const (
	plainRestore = "plain QEMU restore"
	plainSave    = "plain QEMU save, synced"
	plainBoot    = "plain QEMU boot"
)

// rows are in an order that lets neighbours share their guests.
func rows() []row {
	return slices.Concat([]row{
		{"wake-warm", plainRestore, 25, wake(small, api.DepthWarm, byURL)},
		{"wake-warm-dropped", plainRestore, 5, wakeDropped(small, api.DepthWarm)},
		{"wake-warm-rest", plainRestore, 5, wake(small, api.DepthWarm, byREST)},
		{"wake-warm-cli", plainRestore, 5, wake(small, api.DepthWarm, byCLI)},
		{"wake-memory", plainRestore, 20, wake(small, api.DepthMemory, byURL)},
		{"wake-memory-dropped", plainRestore, 5, wakeDropped(small, api.DepthMemory)},
		{"wake-memory-no-spare", plainRestore, 5, withoutSpares(wake(small, api.DepthMemory, byURL))},
		{"park", plainSave, 5, park(small)},
		{"snapshot", plainSave, 5, snapshot(small)},
		{"fork-pause", plainSave, 5, forkPause(small)},
		{"wake-memory-burst", "8 plain QEMU restores", 3, wakeBurst(small, 8)},
		{"wake-cold", plainBoot, 3, wakeCold(small)},
		{"create", plainBoot, 7, create(small, byREST)},
		{"create-cli", plainBoot, 3, create(small, byCLI)},
		{"create-no-spare", plainBoot, 3, withoutSpares(create(small, byREST))},
		{"fork", plainBoot, 7, fork(small)},
		{"parked-size", "plain QEMU save", 3, parkedSize(small)},
		{"idle-memory", "plain QEMU guest", 3, idleMemory(small)},
		{"wake-memory-large", plainRestore, 5, wake(large, api.DepthMemory, byURL)},
		{"wake-memory-large-small", "our small guest", 7, wakeBeside(large, small)},
		{"wake-memory-large-dropped", plainRestore, 3, wakeDropped(large, api.DepthMemory)},
		{"park-again", plainSave, 5, park(large)},
		{"snapshot-large", plainSave, 3, snapshot(large)},
	}, appRows("nginx", nginx), appRows("python", python), appRows("node", node), []row{
		{"router", "Caddy's reverse_proxy", 5, router(caddyProxy())},
		{"router-gogc", "Caddy's reverse_proxy, GOGC=400", 3, router(caddyProxy("GOGC=400"))},
		{"router-nginx", "nginx", 3, router(nginxProxy)},
		{"guest-http", caddyToGuest, 3, setUp(guestRequests)},
		{"guest-http-bulk", caddyToGuest, 5, guestBulk(128 * api.MiB)},
		{"exec", "ssh", 11, execute(byCLI)},
		{"exec-rest", "ssh", 5, execute(byREST)},
		{"copy-in-4KiB", "scp", 3, copyFile(4*api.KiB, true)},
		{"copy-out-4KiB", "scp", 3, copyFile(4*api.KiB, false)},
		{"copy-in-64MiB", "scp", 3, copyFile(64*api.MiB, true)},
		{"copy-out-64MiB", "scp", 3, copyFile(64*api.MiB, false)},
		{"tunnel", "ssh -L", 3, throughTunnel(bulkPort, download(64*api.MiB))},
		{"tunnel-up", "ssh -L", 3, throughTunnel(bulkPort, upload(64*api.MiB))},
		{"tunnel-connect", "ssh -L", 5, throughTunnel(webPort, requests(200, 1))},
		{"tunnel-requests", "ssh -L", 3, throughTunnel(webPort, requests(1, 500))},
		{"egress-download", "QEMU user networking", 3, guestDownload(256 * api.MiB)},
		{"egress-connect", "smokescreen", 7, handshakes(smokescreen)},
		{"egress-connect-nginx", "nginx ssl_preread", 5, handshakes(nginxPreread)},
		{"egress-connect-direct", "no proxy at all", 5, handshakes(nil)},
		{"egress-dns", "dnsmasq", 5, setUp(cachedLookups)},
		{"growth-router", smallNode, 5, setUp(routerOnBothNodes)},
		{"growth-wake", smallNode, 11, onBothNodes(wakeReal)},
		{"growth-list", smallNode, 10, onBothNodes(listPage)},
		{"growth-start", smallNode, 3, onBothNodes(startUp)},
		{"growth-idle", smallNode, 3, survey(idleCPU)},
		{"growth-memory", "the limit", 5, survey(parkedMemory)},
		{"crowd", "one wake at a time", 200, crowd{sandboxes: 200, room: 20, perSecond: 5, idleTTL: time.Minute}},
	})
}

func appRows(name string, app workload) []row {
	return []row{
		{"wake-warm-" + name, plainRestore, 5, wake(app, api.DepthWarm, byURL)},
		{"wake-memory-" + name, plainRestore, 5, wake(app, api.DepthMemory, byURL)},
		{"wake-memory-" + name + "-dropped", plainRestore, 3, wakeDropped(app, api.DepthMemory)},
	}
}

// door is the interface through which Rouse is called.
type door int

const (
	byURL door = iota
	byREST
	byCLI
)
