package daemon

import (
	"errors"
	"strings"
	"testing"

	"github.com/rouse-vm/rouse/api"
)

func TestTheFastestRuntimeThatWorksIsChosen(t *testing.T) {
	for _, c := range []struct {
		runtime, accelerator string
		// microVM is what one runs on, and empty if none runs.
		microVM string
		gvisor  bool
		// want is the start of "NAME ACCELERATOR: DETAIL", or of the error.
		want, opened string
	}{
		{auto, auto, "kvm", true, "microvm kvm: probed", "microvm"},
		{auto, auto, "emulated", true, "gvisor native: probed; probed", "microvm gvisor"},
		{auto, auto, "emulated", false, "microvm emulated: probed; no gvisor", "microvm gvisor"},
		{auto, auto, "", true, "gvisor native: no microvm; probed", "microvm gvisor"},
		{auto, auto, "", false, "no microvm\nno gvisor", "microvm gvisor"},
		{auto, "emulated", "emulated", true, "microvm emulated", "microvm"},
		{auto, "kvm", "", true, "no microvm", "microvm"},
		{"microvm", auto, "emulated", true, "microvm emulated", "microvm"},
		{"gvisor", auto, "kvm", true, "gvisor native", "gvisor"},
		{"gvisor", auto, "kvm", false, "no gvisor", "gvisor"},
	} {
		var opened []string
		chosen, err := (&Options{Runtime: c.runtime, Accelerator: c.accelerator}).chooseRuntime(func(name string) (api.Runtime, error) {
			opened = append(opened, name)
			switch {
			case name == "microvm" && c.microVM != "":
				return api.Runtime{Name: name, Accelerator: c.microVM, Detail: "probed"}, nil
			case name == "gvisor" && c.gvisor:
				return api.Runtime{Name: name, Accelerator: "native", Detail: "probed"}, nil
			}
			return api.Runtime{}, errors.New("no " + name)
		})
		got := chosen.Name + " " + chosen.Accelerator + ": " + chosen.Detail
		if err != nil {
			got = err.Error()
		}
		if !strings.HasPrefix(got, c.want) || strings.Join(opened, " ") != c.opened || chosen.Accelerator == "emulated" && chosen.Faster == "" {
			t.Errorf("%+v gave %q and the advice %q, having opened %v", c, got, chosen.Faster, opened)
		}
	}
}
