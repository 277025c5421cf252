package moving

import (
	"context"
	"errors"
	"strings"

	"github.com/idemgen/idemgen/runtime/internal/storage"
)

type (
	checker interface{ Check(context.Context) error }
	sharder interface{ Shard(key string) string }
	scanner interface {
		Scan(ctx context.Context, prefix, cursor string, onlyClaims bool) (keys []string, next string, err error)
	}
)

var errTwoStores = errors.New("idempotency: the guard is on a moving store, and no transaction can cover both of its stores; commit without CompleteTx or ResultTx until the guard has the new store alone")

// RefuseTransactions returns why no record can be written in a transaction.
func (s *store) RefuseTransactions() error { return errTwoStores }

// Check calls the checks that the two stores have.
func (s *store) Check(ctx context.Context) (err error) {
	for _, side := range []*side{s.from, s.to} {
		if c := storage.First[checker](side.layers); c != nil {
			err = errors.Join(err, side.failed(c.Check(ctx)))
		}
	}
	return err
}

// Shard names the two servers that have key.
func (s *store) Shard(key string) (name string) {
	for _, side := range []*side{s.from, s.to} {
		if sh := storage.First[sharder](side.layers); sh != nil {
			name += sh.Shard(key) + " "
		}
	}
	return name
}

// A scanningStore is made of two stores that have Scan.
type scanningStore struct {
	*store
	scanFrom, scanTo scanner
}

// A cursor is one of a store's own, behind a mark that says which store's.
const inFrom, inTo = "f", "t"

// Scan lists the keys of from, and then those of to. A key that both have comes twice.
func (s *scanningStore) Scan(ctx context.Context, prefix, cursor string, onlyClaims bool) ([]string, string, error) {
	if own, ok := strings.CutPrefix(cursor, inTo); ok {
		keys, next, err := s.scanTo.Scan(ctx, prefix, own, onlyClaims)
		if next != "" {
			next = inTo + next
		}
		return keys, next, s.to.failed(err)
	}
	keys, next, err := s.scanFrom.Scan(ctx, prefix, strings.TrimPrefix(cursor, inFrom), onlyClaims)
	if next == "" {
		return keys, inTo, s.from.failed(err)
	}
	return keys, inFrom + next, s.from.failed(err)
}
