package testbed

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/spec"
	"github.com/rouse-vm/rouse/controller/store"
)

// Multiply restarts roused with count more sandboxes like a parked one, far sooner than
// they could be created. Each has its own ID, name and address, and hard links to the
// model's files, so neither they nor the model may be woken afterwards. The model must have a name.
func (s *Server) Multiply(ctx context.Context, model string, count int) error {
	sandbox, err := s.Client.Get(ctx, model)
	if err := errors.Join(err, s.Stop()); err != nil {
		return err
	}
	db, err := store.Open(filepath.Join(s.Data, "controller", "rouse.db"), slog.Default())
	if err != nil {
		return err
	}
	if err := errors.Join(s.copyRecords(db, sandbox, count), db.Close()); err != nil {
		return err
	}
	return s.Restart(ctx)
}

func (s *Server) copyRecords(db *store.DB, model api.Sandbox, count int) error {
	const records = store.Table[json.RawMessage]("sandboxes")
	record, _, err := records.Get(db, model.ID)
	// Far from the addresses that real sandboxes get first.
	address := netip.MustParseAddr("10.88.64.0")
	for n := 0; n < count && err == nil; n++ {
		id := spec.NewSandboxID()
		address = address.Next()
		db.Write(records.Put(id, json.RawMessage(strings.NewReplacer(
			model.ID, id, `"`+model.Name+`"`, fmt.Sprintf(`"%s-%d"`, model.Name, n), `"`+model.Address+`"`, `"`+address.String()+`"`,
		).Replace(string(record)))))
		err = linkTree(s.statePath(model.ID), s.statePath(id))
	}
	return err
}

func linkTree(from, to string) error {
	return filepath.WalkDir(from, func(path string, entry fs.DirEntry, err error) error {
		switch target := to + strings.TrimPrefix(path, from); {
		case err != nil:
			return err
		case entry.IsDir():
			return os.Mkdir(target, 0o700)
		default:
			return os.Link(path, target)
		}
	})
}
