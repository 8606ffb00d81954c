package main

import "github.com/rouse-vm/rouse/api"

// The baselines.
const (
	plainRestore = "plain QEMU restore"
	plainSave    = "plain QEMU save, synced"
	plainBoot    = "plain QEMU boot"
)

// workload is a guest that both sides run.
type workload struct {
	debian  bool // its image is Debian, and not the test app's
	command []string
	port    uint16
	memory  api.Size
	// netdev, if set, gives the plain guest a NIC with this other end.
	netdev string
}

func rows() []row {
	var (
		small  = workload{command: []string{"/bin/app"}, port: 8080, memory: 512 * api.MiB}
		large  = workload{command: []string{"/bin/app", "-fill", "1024"}, port: 8080, memory: 1536 * api.MiB}
		nginx  = workload{debian: true, command: []string{"nginx", "-g", "daemon off;"}, port: 80, memory: 512 * api.MiB}
		python = workload{debian: true, command: []string{"python3", "-m", "http.server"}, port: 8000, memory: 512 * api.MiB}
	)
	return []row{
		{"wake-warm", plainRestore, 50, wake(small, api.DepthWarm, byURL)},
		{"wake-memory", plainRestore, 50, wake(small, api.DepthMemory, byURL)},
		{"wake-cold", plainBoot, 30, wake(small, api.DepthCold, byURL)},
		{"wake-warm-rest", plainRestore, 30, wake(small, api.DepthWarm, byREST)},
		{"wake-warm-cli", plainRestore, 30, wake(small, api.DepthWarm, byCLI)},
		{"large-wake-memory", plainRestore, 10, wake(large, api.DepthMemory, byURL)},
		{"nginx-wake-warm", plainRestore, 30, wake(nginx, api.DepthWarm, byURL)},
		{"nginx-wake-memory", plainRestore, 30, wake(nginx, api.DepthMemory, byURL)},
		{"python-wake-warm", plainRestore, 30, wake(python, api.DepthWarm, byURL)},
		{"python-wake-memory", plainRestore, 30, wake(python, api.DepthMemory, byURL)},
		{"park", plainSave, 30, park(small)},
		{"park-large", plainSave, 10, park(large)},
		{"create", plainBoot, 20, create(small, byREST)},
		{"create-cli", plainBoot, 10, create(small, byCLI)},
		{"fork", plainBoot, 20, fork(small, 1)},
		{"fork-8", "8 plain QEMU boots", 5, fork(small, 8)},
		{"snapshot", plainSave, 20, snapshot(small)},
		{"snapshot-large", plainSave, 5, snapshot(large)},
		{"router", "Caddy's reverse_proxy", 7, router(caddyProxy)},
		{"router-nginx", "nginx", 7, router(nginxProxy)},
		{"exec", "ssh", 30, execute(byCLI)},
		{"exec-rest", "ssh", 30, execute(byREST)},
		{"copy-in-4KiB", "scp", 15, copyFile(4*api.KiB, true)},
		{"copy-out-4KiB", "scp", 15, copyFile(4*api.KiB, false)},
		{"copy-in-64MiB", "scp", 5, copyFile(64*api.MiB, true)},
		{"copy-out-64MiB", "scp", 5, copyFile(64*api.MiB, false)},
		{"tunnel-down-64MiB", "ssh -L", 5, throughTunnel(bulkPort, download(64*api.MiB))},
		{"tunnel-up-64MiB", "ssh -L", 5, throughTunnel(bulkPort, upload(64*api.MiB))},
		{"tunnel-connect-200", "ssh -L", 10, throughTunnel(webPort, requests(200, 1))},
		{"tunnel-request-500", "ssh -L", 10, throughTunnel(webPort, requests(1, 500))},
		{"egress-download", "QEMU user networking", 5, guestDownload(256 * api.MiB)},
		{"egress-connect", "smokescreen", 10, handshakes(smokescreen)},
		{"egress-connect-nginx", "nginx ssl_preread", 10, handshakes(nginxPreread)},
		{"egress-dns", "dnsmasq", 10, cachedLookups},
	}
}

// door is the interface through which Rouse is called.
type door int

const (
	byURL door = iota
	byREST
	byCLI
)
