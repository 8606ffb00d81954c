package node

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strconv"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/cluster"
	"github.com/rouse-vm/rouse/controller"
)

// Policies name other sandboxes by address. If two nodes gave out the same one, a rule
// meant for a sandbox on one would let in a stranger on the other. So each node takes
// blocks of the subnet, a /24 at a time, and keeps them.
const (
	handleBlock = controller.Handle("block/")
	blockCount  = 256
	blockSize   = 256
	// spareAddresses is two of the largest forks.
	spareAddresses = 128
)

func blockHandle(block int) controller.Handle { return handleBlock.Of(strconv.Itoa(block)) }

func blockOf(address netip.Addr) int { return int(address.As4()[2]) }

// HasAddress implements controller.Cluster.
func (n *Node) HasAddress(address netip.Addr) bool {
	return slices.Contains(n.state.Load().Blocks, blockOf(address))
}

func (n *Node) holdsBlock(handle controller.Handle) controller.Holding {
	if kind, number := handle.Split(); kind == handleBlock {
		if block, err := strconv.Atoi(number); err == nil && slices.Contains(n.state.Load().Blocks, block) {
			return controller.Held
		}
	}
	return controller.NotHeld
}

// takeFirstBlocks prefers those that the sandboxes of a server that ran alone are in.
func (n *Node) takeFirstBlocks(ctx context.Context) error {
	for _, address := range n.control.Addresses() {
		if _, err := n.takeBlock(ctx, blockOf(address)); err != nil {
			return err
		}
	}
	return n.keepAddressesSpare(ctx)
}

func (n *Node) keepAddressesSpare(ctx context.Context) error {
	self, err := n.control.Node(ctx)
	if err != nil || len(n.state.Load().Blocks)*blockSize-self.Sandboxes >= spareAddresses {
		return err
	}
	for block := range blockCount {
		if taken, err := n.takeBlock(ctx, block); taken || err != nil {
			return err
		}
	}
	return errors.New("the nodes have taken every block of guests' addresses")
}

// takeBlock reports whether the block was free.
func (n *Node) takeBlock(ctx context.Context, block int) (bool, error) {
	if slices.Contains(n.state.Load().Blocks, block) ||
		slices.ContainsFunc(n.roster.Peers(), func(p *cluster.Peer) bool { return slices.Contains(p.Record().Blocks, block) }) {
		return false, nil
	}
	release, err := n.Claim(ctx, blockHandle(block))
	if api.CodeOf(err) == api.CodeAlreadyExists {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer release()
	return true, n.edit(func(s *State) { s.Blocks = append(slices.Clone(s.Blocks), block) })
}
