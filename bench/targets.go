package main

import "github.com/rouse-vm/rouse/gvisor"

// targets are the headline rows, with the ratio that each aims for; 0 sets none.
var targets = map[string]struct{ microVM, gVisor float64 }{
	"wake-warm":               {25, 10},
	"wake-memory":             {2, 1.3},
	"wake-memory-large":       {4, 0},
	"wake-memory-large-small": {0.8, 0.8},
	"park-again":              {5, 0},
	"create":                  {10, 0},
	"fork":                    {8, 0},
	"fork-pause":              {1, 1},
	"parked-size":             {4, 0},
	"router":                  {2, 2},
	"guest-http":              {1.5, 1.5},
	"guest-http-bulk":         {1.5, 1.5},
	"tunnel":                  {2, 2},
	"tunnel-connect":          {2, 2},
	"exec":                    {5, 5},
	"egress-download":         {2, 2},
	"egress-connect":          {2, 2},
	"egress-dns":              {1, 1},
}

// companions are rows that run with the one that is named, because its target covers them too.
var companions = map[string][]string{
	"wake-memory-large": {"wake-memory-large-small"},
	"fork":              {"fork-pause"},
	"router":            {"router-nginx"},
	"guest-http":        {"guest-http-bulk"},
	"tunnel":            {"tunnel-connect"},
}

// Target is the ratio that a result's row aims for, or 0.
func (r result) Target() float64 {
	if r.Runtime == gvisor.Name {
		return targets[r.Name].gVisor
	}
	return targets[r.Name].microVM
}
