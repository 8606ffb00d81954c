package gvisor

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/moby/sys/user"

	"github.com/rouse-vm/rouse/gvisor/keeper"
	"github.com/rouse-vm/rouse/internal/assets"
)

// fewestIDs is what images count on: nobody is 65,534.
const fewestIDs = 1 << 16

// findUser returns what an ordinary user has in place of root's rights, or what is missing.
func findUser() (*keeper.User, []string) {
	var u keeper.User
	var missing []string
	uids, gids := largest(user.CurrentUserSubUIDs()), largest(user.CurrentUserSubGIDs())
	u.FirstUID, u.FirstGID, u.Count = uids.SubID, gids.SubID, min(uids.Count, gids.Count, keeper.MaxIDs)
	if u.Count < fewestIDs {
		missing = append(missing, fmt.Sprintf("%d subordinate IDs in /etc/subuid and /etc/subgid, to give files their owners", fewestIDs))
	}
	for _, program := range []struct {
		name string
		path *string
	}{{"newuidmap", &u.NewUIDMap}, {"newgidmap", &u.NewGIDMap}, {"fuse2fs", &u.Fuse2fs}, {"e2fsck", &u.E2fsck}} {
		var err error
		if *program.path, err = assets.Program(program.name); err != nil {
			missing = append(missing, "the program "+program.name)
		}
	}
	return &u, missing
}

func largest(ranges []user.SubID, _ error) user.SubID {
	return slices.MaxFunc(append(ranges, user.SubID{}), func(a, b user.SubID) int { return cmp.Compare(a.Count, b.Count) })
}
