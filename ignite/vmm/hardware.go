package vmm

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/rouse-vm/rouse/guest/protocol"
)

const (
	// Layout numbers the virtual hardware. A memory image loads only into the
	// layout that it was saved from, so a change here must keep the old one.
	Layout = 1

	// kernelMemory is added to a sandbox's memory for the kernel and the agent,
	// which alone would fill the smallest size. Sandboxes share most of it.
	kernelMemory = 48 << 20

	// Each NIC has a link to itself, so all can have one MAC. A guest pays by the
	// packet, hence the MTU. Without a control queue a wake gives it nothing to do.
	nicDevice = "virtio-net-device,bus=virtio-mmio-bus.20,netdev=nic,mac=52:54:00:00:00:02,host_mtu=65520,status=off," +
		"ctrl_vq=off,ctrl_rx=off,ctrl_rx_extra=off,ctrl_vlan=off,ctrl_mac_addr=off,ctrl_guest_offloads=off,guest_announce=off"

	consoleDevice = "console"
	consoleSize   = 16 << 10
)

// Hardware is a virtual machine's fixed shape.
type Hardware struct {
	Layout int  `json:"layout"`
	KVM    bool `json:"kvm"`
	CPUs   int  `json:"cpus"`
	// Memory is what the sandbox asked for.
	Memory int64 `json:"memory"`
	NIC    bool  `json:"nic"`
}

// RAM is the size of the guest's memory.
func (h Hardware) RAM() int64 { return h.Memory + kernelMemory }

// Files are the names under which QEMU finds what a machine is made of.
type Files struct {
	Image, Disk string
	// Channel is the options of the socket that carries the channel.
	Channel string
	// Netdev is the type and options of the NIC's other end.
	Netdev string
}

// Args describes the machine to QEMU, all but where its memory is.
func (h Hardware) Args(files Files) []string {
	// An emulator copies with "rep movsb" a byte at a time, and pays for five
	// levels of page table and for each change of privilege checks.
	accelerator, cpu := "tcg,tb-size=128", "max,erms=off,fsrm=off,la57=off,smap=off,smep=off,pku=off,pks=off,mpx=off,svm=off"
	if h.KVM {
		accelerator, cpu = "kvm", "host,vmx=off,svm=off"
	}
	args := []string{
		"-nodefaults", "-no-user-config", "-display", "none",
		"-machine", "microvm,acpi=on,pit=off,pic=off,rtc=on,usb=off,pcie=off,auto-kernel-cmdline=off,mem-merge=off",
		"-accel", accelerator, "-cpu", cpu, "-smp", strconv.Itoa(h.CPUs), "-m", fmt.Sprintf("%dB", h.RAM()),
		"-global", "virtio-mmio.force-legacy=false",
		// A halted guest keeps its VMM, so that its console can be read.
		"-action", "reboot=shutdown,shutdown=pause",
		"-chardev", fmt.Sprintf("ringbuf,id=%s,size=%d", consoleDevice, consoleSize), "-serial", "chardev:" + consoleDevice,
		// The guest numbers devices from the highest bus down. Bus 0 gets no interrupts.
		"-blockdev", "file,node-name=image,locking=off,read-only=on,filename=" + files.Image,
		"-device", "virtio-blk-device,bus=virtio-mmio-bus.23,drive=image,num-queues=1",
		"-blockdev", "file,node-name=disk,locking=off,discard=unmap,filename=" + files.Disk,
		// An error would turn the guest's disk read-only, so a full host disk pauses it until there is room.
		"-device", "virtio-blk-device,bus=virtio-mmio-bus.22,drive=disk,num-queues=1,werror=enospc,rerror=report",
		"-chardev", "socket,id=channel,server=on," + files.Channel,
		"-device", "virtio-serial-device,bus=virtio-mmio-bus.21,max_ports=2",
		"-device", "virtserialport,nr=1,chardev=channel",
	}
	if h.NIC {
		args = append(args, "-netdev", files.Netdev+",id=nic", "-device", nicDevice, "-global", "migration.announce-rounds=0")
	}
	return args
}

// KernelArgs is the guest kernel's command line.
func (h Hardware) KernelArgs(tscKHz int64) string {
	args := []string{
		"console=ttyS0", "loglevel=4", "panic=-1", "reboot=t", "pci=off", "i8042.noaux", "i8042.nokbd",
		"nowatchdog", "audit=0", "cryptomgr.notests", "no_timer_check", "initcall_blacklist=cmos_init", "lsm=landlock,yama",
		// Touched pages are what a park saves.
		"transparent_hugepage=madvise", "init_on_alloc=0",
		"GOMAXPROCS=1",
	}
	if !h.KVM {
		// An emulated CPU does not speculate, and its counter is the host's.
		args = append(args, "mitigations=off", "tsc=reliable", fmt.Sprintf("tsc_early_khz=%d", tscKHz))
		// Pressure statistics are a tenth of what it pays for a change of thread.
		args = append(args, "psi=0", protocol.EmulatedEnv+"=1")
	}
	return strings.Join(args, " ")
}
