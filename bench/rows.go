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
		{"wake-warm", plainRestore, 30, wake(small, api.DepthWarm, byURL)},
		{"wake-warm-dropped", plainRestore, 8, wakeDropped(small, api.DepthWarm)},
		{"wake-warm-rest", plainRestore, 8, wake(small, api.DepthWarm, byREST)},
		{"wake-warm-cli", plainRestore, 8, wake(small, api.DepthWarm, byCLI)},
		{"wake-memory", plainRestore, 30, wake(small, api.DepthMemory, byURL)},
		{"wake-memory-dropped", plainRestore, 8, wakeDropped(small, api.DepthMemory)},
		{"wake-memory-no-spare", plainRestore, 8, withoutSpares(wake(small, api.DepthMemory, byURL))},
		{"park", plainSave, 8, park(small)},
		{"snapshot", plainSave, 8, snapshot(small)},
		{"fork-pause", plainSave, 8, forkPause(small)},
		{"wake-memory-burst", "8 plain QEMU restores", 3, wakeBurst(small, 8)},
		{"wake-cold", plainBoot, 3, wakeCold(small)},
		{"create", plainBoot, 8, create(small, byREST)},
		{"create-cli", plainBoot, 3, create(small, byCLI)},
		{"create-no-spare", plainBoot, 3, withoutSpares(create(small, byREST))},
		{"fork", plainBoot, 8, fork(small, 1)},
		{"fork-4", "4 plain QEMU boots", 3, fork(small, 4)},
		{"parked-size", "plain QEMU save", 5, parkedSize(small)},
		{"idle-memory", "plain QEMU guest", 3, idleMemory(small)},
		{"wake-memory-large", plainRestore, 7, wake(large, api.DepthMemory, byURL)},
		{"wake-memory-large-dropped", plainRestore, 3, wakeDropped(large, api.DepthMemory)},
		{"park-again", plainSave, 7, park(large)},
		{"snapshot-large", plainSave, 3, snapshot(large)},
	}, appRows("nginx", nginx), appRows("python", python), appRows("node", node), []row{
		{"router", "Caddy's reverse_proxy", 7, router(caddyProxy())},
		{"router-gogc", "Caddy's reverse_proxy, GOGC=400", 7, router(caddyProxy("GOGC=400"))},
		{"router-nginx", "nginx", 7, router(nginxProxy)},
		{"guest-http", caddyToGuest, 5, setUp(guestRequests)},
		{"guest-http-bulk", caddyToGuest, 5, guestBulk(128 * api.MiB)},
		{"exec", "ssh", 30, execute(byCLI)},
		{"exec-rest", "ssh", 30, execute(byREST)},
		{"copy-in-4KiB", "scp", 15, copyFile(4*api.KiB, true)},
		{"copy-out-4KiB", "scp", 15, copyFile(4*api.KiB, false)},
		{"copy-in-64MiB", "scp", 5, copyFile(64*api.MiB, true)},
		{"copy-out-64MiB", "scp", 5, copyFile(64*api.MiB, false)},
		{"tunnel", "ssh -L", 5, throughTunnel(bulkPort, download(64*api.MiB))},
		{"tunnel-up", "ssh -L", 5, throughTunnel(bulkPort, upload(64*api.MiB))},
		{"tunnel-connect", "ssh -L", 10, throughTunnel(webPort, requests(200, 1))},
		{"tunnel-requests", "ssh -L", 10, throughTunnel(webPort, requests(1, 500))},
		{"egress-download", "QEMU user networking", 5, guestDownload(256 * api.MiB)},
		{"egress-connect", "smokescreen", 10, handshakes(smokescreen)},
		{"egress-connect-nginx", "nginx ssl_preread", 10, handshakes(nginxPreread)},
		{"egress-connect-direct", "no proxy at all", 10, handshakes(nil)},
		{"egress-dns", "dnsmasq", 10, setUp(cachedLookups)},
		{"growth-router", smallNode, 7, setUp(routerOnBothNodes)},
		{"growth-wake", smallNode, 15, onBothNodes(wakeReal)},
		{"growth-list", smallNode, 10, onBothNodes(listPage)},
		{"growth-start", smallNode, 3, onBothNodes(startUp)},
		{"growth-idle", smallNode, 3, survey(idleCPU)},
		{"growth-memory", "the limit", 5, survey(parkedMemory)},
		{"crowd", "one wake at a time", 300, crowd{sandboxes: 200, room: 20, perSecond: 5, idleTTL: time.Minute}},
	})
}

func appRows(name string, app workload) []row {
	return []row{
		{"wake-warm-" + name, plainRestore, 8, wake(app, api.DepthWarm, byURL)},
		{"wake-memory-" + name, plainRestore, 8, wake(app, api.DepthMemory, byURL)},
		{"wake-memory-" + name + "-dropped", plainRestore, 5, wakeDropped(app, api.DepthMemory)},
	}
}

// door is the interface through which Rouse is called.
type door int

const (
	byURL door = iota
	byREST
	byCLI
)
