package capacity_test

import (
	"net/netip"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/capacity"
)

func TestARefusalAdvisesParkingOnlyIfThatCouldHelp(t *testing.T) {
	ledger := capacity.NewLedger(api.Resources{CPUs: 2, Memory: api.GiB})
	ledger.Adopt("a", api.Resources{CPUs: 1, Memory: api.GiB})
	for memory, advice := range map[api.Size]string{api.GiB: "park or remove another", 2 * api.GiB: "--capacity-memory"} {
		if err := ledger.Reserve("b", api.Resources{CPUs: 1, Memory: memory}); api.CodeOf(err) != api.CodeWorkspaceFull || !strings.Contains(err.Error(), advice) {
			t.Errorf("%s gave %v, want %q", memory, err, advice)
		}
	}
}

func TestALedgerIsTheSumOfItsHolders(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		total := api.Resources{CPUs: 4, Memory: 8}
		ledger, held := capacity.NewLedger(total), map[string]api.Resources{}
		sum := func() (all api.Resources) {
			for _, size := range held {
				all.CPUs, all.Memory = all.CPUs+size.CPUs, all.Memory+size.Memory
			}
			return all
		}
		for range 40 {
			id := rapid.SampledFrom([]string{"a", "b", "c", "d"}).Draw(t, "id")
			size := api.Resources{CPUs: rapid.IntRange(1, 3).Draw(t, "cpus"), Memory: api.Size(rapid.IntRange(1, 5).Draw(t, "memory"))}
			_, holds := held[id]
			granted := false
			switch rapid.IntRange(0, 3).Draw(t, "call") {
			case 0:
				ledger.Release(id)
				delete(held, id)
			case 1:
				ledger.Adopt(id, size)
				granted = true
			default:
				granted = holds || sum().CPUs+size.CPUs <= total.CPUs && sum().Memory+size.Memory <= total.Memory
				if err := ledger.Reserve(id, size); (err == nil) != granted || err != nil && api.CodeOf(err) != api.CodeWorkspaceFull {
					t.Fatalf("with %v, reserving %v gave %v", held, size, err)
				}
			}
			if granted && !holds {
				held[id] = size
			}
			if ledger.Reserved() != sum() || capacity.Sum(ledger.Free(), sum()) != total || len(ledger.Holders()) != len(held) {
				t.Fatalf("with %v, %v is reserved by %v", held, ledger.Reserved(), ledger.Holders())
			}
		}
	})
}

func TestAddressesGoRoundTheSubnetAndSkipItsOwn(t *testing.T) {
	pool := capacity.NewAddresses(netip.MustParsePrefix("10.0.0.0/29"), capacity.Cursor{Last: netip.MustParseAddr("10.0.0.3")})
	take := func(want string) {
		t.Helper()
		if got, err := pool.Take(); err != nil || got.Last.String() != want {
			t.Fatalf("got %v, %v, want %s", got, err, want)
		}
	}
	pool.Adopt(netip.MustParseAddr("10.0.0.3"))
	take("10.0.0.4")
	pool.Release(netip.MustParseAddr("10.0.0.4"))
	for _, want := range []string{"10.0.0.5", "10.0.0.6", "10.0.0.2", "10.0.0.4"} {
		take(want)
	}
	if got, err := pool.Take(); api.CodeOf(err) != api.CodeWorkspaceFull {
		t.Fatalf("a full pool gave %v, %v", got, err)
	}
	pool.Release(netip.MustParseAddr("10.0.0.4"))
	take("10.0.0.4")
}

func TestAnAddressIsNotReusedWhileAPolicyNamesItNarrowly(t *testing.T) {
	subnet := netip.MustParsePrefix("10.0.0.0/23")
	blocks := func(texts ...string) (list []netip.Prefix) {
		for _, text := range texts {
			list = append(list, netip.MustParsePrefix(text))
		}
		return list
	}
	pool := capacity.NewAddresses(subnet, capacity.Cursor{Last: netip.MustParseAddr("10.0.1.253")})
	take := func(want string) capacity.Cursor {
		t.Helper()
		got, err := pool.Take()
		if err != nil || got.Last.String() != want {
			t.Fatalf("got %v, %v, want %s", got, err, want)
		}
		return got
	}
	pool.Claim("a", blocks("10.0.1.254/32", "10.0.0.2/32", "10.0.0.4/30", "10.0.0.0/24"))
	pool.Claim("b", blocks("10.0.0.9/32", "10.0.0.10/32"))
	pool.Claim("c", blocks("10.0.0.9/32"))
	take("10.0.1.254") // nobody has had it
	take("10.0.0.3")
	cursor := take("10.0.0.8")
	pool.Claim("b", nil)
	take("10.0.0.10")

	pool = capacity.NewAddresses(subnet, cursor)
	pool.Claim("c", blocks("10.0.0.9/32"))
	take("10.0.0.10")
}
