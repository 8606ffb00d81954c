// Package account finds users and groups in an image's /etc/passwd and
// /etc/group, as container runtimes do. Neither file has to exist.
package account

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/rouse-vm/rouse/guest/protocol"
)

// maxGroups is the most groups that Linux lets a process be in.
const maxGroups = 65536

// User is whom a process runs as.
type User struct {
	UID, GID int
	// Groups holds GID and the supplementary groups.
	Groups []uint32
	// Name and Shell are empty, and Home is /, for a uid that has no entry.
	Name, Home, Shell string
}

// Lookup resolves USER or USER:GROUP, each a name or a number, in the file system
// at root, which in a guest is "/". An empty USER is root. Without a GROUP the
// user has its own, and those that list it. An unknown name is a *protocol.Error.
func Lookup(root, spec string) (User, error) {
	name, group, _ := strings.Cut(spec, ":")
	name, group = strings.TrimSpace(name), strings.TrimSpace(group)
	passwd, err := readTable(root, "etc/passwd")
	if err != nil {
		return User{}, err
	}
	groups, err := readTable(root, "etc/group")
	if err != nil {
		return User{}, err
	}
	return resolve(passwd, groups, name, group)
}

func resolve(passwd, groups, name, group string) (User, error) {
	user, err := findUser(passwd, name)
	if err != nil {
		return User{}, err
	}
	if group != "" {
		if user.GID, err = findGroup(groups, group); err != nil {
			return User{}, err
		}
	}
	user.Groups = []uint32{uint32(user.GID)}
	if group == "" && user.Name != "" {
		user.Groups = append(user.Groups, memberships(groups, user.Name)...)
		slices.Sort(user.Groups)
		user.Groups = slices.Compact(user.Groups)
	}
	return user, nil
}

// findUser reads lines of name:password:uid:gid:comment:home:shell.
func findUser(passwd, name string) (User, error) {
	if name == "" {
		name = "0"
	}
	wanted, numeric := parseID(name)
	for fields := range rows(passwd) {
		uid, goodUID := parseID(fields[2])
		gid, goodGID := parseID(fields[3])
		if goodUID && goodGID && (numeric && uid == wanted || !numeric && fields[0] == name) {
			user := User{UID: uid, GID: gid, Name: fields[0], Home: fields[5], Shell: fields[6]}
			if user.Home == "" {
				user.Home = "/"
			}
			return user, nil
		}
	}
	if numeric || name == "root" {
		return User{UID: wanted, Home: "/"}, nil
	}
	return User{}, unknown("user", name, "/etc/passwd")
}

// findGroup reads lines of name:password:gid:member,member.
func findGroup(groups, name string) (int, error) {
	if gid, numeric := parseID(name); numeric {
		return gid, nil
	}
	for fields := range rows(groups) {
		if gid, ok := parseID(fields[2]); ok && fields[0] == name {
			return gid, nil
		}
	}
	if name == "root" {
		return 0, nil
	}
	return 0, unknown("group", name, "/etc/group")
}

func memberships(groups, name string) []uint32 {
	var gids []uint32
	for fields := range rows(groups) {
		gid, ok := parseID(fields[2])
		for member := range strings.SplitSeq(fields[3], ",") {
			if ok && strings.TrimSpace(member) == name && len(gids) < maxGroups-1 {
				gids = append(gids, uint32(gid))
			}
		}
	}
	return gids
}

// parseID refuses what would wrap around, or mean "unchanged" to the kernel.
func parseID(text string) (int, bool) {
	id, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return 0, false
	}
	return int(id), true
}

func unknown(kind, name, file string) error {
	return &protocol.Error{
		Fault:   protocol.FaultInvalid,
		Message: fmt.Sprintf("there is no %s %.64q in the sandbox's %s; give a name from there, or a number from 0 to 2147483647", kind, name, file),
	}
}
