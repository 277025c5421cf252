// Package moving joins two stores into one, for a service that moves from one to the other.
//
// Other instances use either store alone, and a process can die between two writes, so the
// stores can differ on any key. Each call therefore reads both, and decide.go says which
// version counts. A write is a compare-and-swap in from and then in to, and succeeds only if
// both do. So from decides between two instances that move, and each store decides between
// such an instance and those that have only that store.
package moving

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/idemgen/idemgen/runtime/internal/record"
	"github.com/idemgen/idemgen/runtime/internal/storage"
)

type store struct{ from, to *side }

// New returns the store. Each argument has a store, and then each that it wraps.
func New(from, to []storage.Backend) storage.Backend {
	s := &store{&side{from[0], "from", from}, &side{to[0], "to", to}}
	if a, b := storage.First[scanner](from), storage.First[scanner](to); a != nil && b != nil {
		return &scanningStore{s, a, b}
	}
	return s
}

// A pair is a key in both stores.
type pair struct{ from, to *view }

// read goes against the order of writes, so that it finds none in to that it has missed in from.
func (s *store) read(ctx context.Context, key string) pair {
	to := s.to.read(ctx, key)
	from := s.from.read(ctx, key)
	if from.err != nil && to.err == nil { // from may have hung for long enough to outdate it
		to = s.to.read(ctx, key)
	}
	return pair{from, to}
}

func (p pair) err() error     { return errors.Join(p.from.err, p.to.err) }
func (p pair) pending() error { return cmp.Or(p.from.pending, p.to.pending) }
func (p pair) absent() bool   { return p.from.value == nil && p.to.value == nil }

func (p pair) shown() *version { return shown(&p.from.version, &p.to.version) }

func (p pair) obstacle(old, value []byte) *version {
	return obstacle(&p.from.version, &p.to.version, old, value)
}

// refusal returns what the caller is told if it may not swap old for claim, or else nil.
func (p pair) refusal(old, claim []byte) []byte {
	other := p.obstacle(old, claim)
	if other == nil {
		return nil
	}
	if v := p.shown(); !v.holds(old) && !v.holds(claim) {
		return v.value
	}
	return other.value
}

// level copies a record to the store that lacks it, with the time that it has left, so that
// an instance on that store replays it too. If that fails, the next reader tries again.
// It reports whether that store has changed since it was read.
func (p pair) level(ctx context.Context) (changed bool) {
	source, target := p.from, p.to
	if p.shown() == &p.to.version {
		source, target = p.to, p.from
	}
	if p.err() != nil || p.pending() != nil || !needsCopy(&source.version, &target.version) {
		return false
	}
	ctx, cancel := halfTime(ctx)
	defer cancel()
	if source.Kind == record.Input { // only Claim adds a key to its group
		_, _, _ = target.swap(ctx, source.value, source.remaining())
	} else if errors.Is(target.complete(ctx, source.value, source.value, source.remaining()), storage.ErrClaimLost) {
		return true
	}
	if now := source.store.read(ctx, source.key); now.err == nil && now.value == nil { // a Delete has come between
		_ = target.store.drop(ctx, target.key, source.value)
	}
	return false
}

// readLevel is read, for a caller that may replay what it finds.
func (s *store) readLevel(ctx context.Context, key string) (p pair, err error) {
	for range storage.MaxSwaps {
		if p = s.read(ctx, key); !p.level(ctx) {
			return p, nil
		}
	}
	return p, storage.ErrContended
}

// Lookup needs both stores, except for a record.
func (s *store) Lookup(ctx context.Context, key string) ([]byte, time.Duration, error) {
	p, err := s.readLevel(ctx, key)
	if err != nil {
		return nil, 0, err
	}
	v := p.shown()
	if err := p.err(); err != nil && !v.isFinal() {
		return nil, 0, err
	}
	return v.value, v.left, p.pending()
}

func (s *store) Claim(ctx context.Context, key string, claim []byte, lifetime time.Duration) ([]byte, bool, error) {
	for try := 1; ; try++ {
		p, err := s.readLevel(ctx, key)
		if found := p.refusal(nil, claim); found != nil || err != nil {
			return found, false, err
		}
		if err := p.err(); err != nil {
			return nil, false, err
		}
		// Each store gets a Claim, which also succeeds where an earlier try has left claim.
		p.from.version, p.to.version = version{}, version{}
		found, claimed, err := p.from.swap(ctx, claim, lifetime)
		if claimed {
			return p.second(ctx, claim, lifetime, err)
		}
		// A record is replayed only after a read, which sees to it that both stores have it.
		if v := decode(ctx, key, found); err != nil || !v.isFinal() {
			return found, false, err
		} else if try == storage.MaxSwaps {
			return nil, false, storage.ErrContended
		}
	}
}

// Renew goes on in one store while the other is down, and then fails. Otherwise an instance
// on the one that is up would take over a key whose handler runs.
func (s *store) Renew(ctx context.Context, key string, old, claim []byte, lifetime time.Duration) ([]byte, bool, error) {
	for range storage.MaxSwaps {
		p, err := s.readLevel(ctx, key)
		if found := p.refusal(old, claim); found != nil || err != nil {
			return found, false, err
		}
		switch err := p.err(); {
		case p.absent():
			return nil, false, err
		case err != nil:
			_, _, _ = p.answering().swap(ctx, claim, lifetime)
			return nil, false, err
		}
		switch _, swapped, err := p.from.swap(ctx, claim, lifetime); {
		case swapped:
			return p.second(ctx, claim, lifetime, err)
		case err != nil:
			if p.to.value != nil {
				_, _, _ = p.to.swap(ctx, claim, lifetime)
			}
			return nil, false, err
		}
	}
	return nil, false, storage.ErrContended
}

// answering returns the view of the store that has not failed.
func (p pair) answering() *view {
	if p.from.err != nil {
		return p.to
	}
	return p.from
}

// second ends a swap that from has taken, perhaps at a risk. If to has changed meanwhile,
// that change stands, and from gets back what it had.
func (p pair) second(ctx context.Context, claim []byte, lifetime time.Duration, risk error) ([]byte, bool, error) {
	own := decode(ctx, p.to.key, claim)
	for range storage.MaxSwaps {
		found, swapped, err := p.to.swap(ctx, claim, lifetime)
		switch {
		case swapped:
			err = errors.Join(risk, err)
			return nil, err == nil, err
		case err != nil: // without the risk, which would say that the swap has landed
			return nil, false, err
		}
		// A renewal that this one overlaps may have arrived first.
		if p.to.version = decode(ctx, p.to.key, found); !p.to.precedes(&own) || p.to.Attempt.Owner != own.Attempt.Owner {
			p.from.restore(ctx, claim)
			return found, false, nil
		}
	}
	return nil, false, storage.ErrContended
}

// Complete stores record in one store while the other is down, and then fails, so that it
// is called again.
func (s *store) Complete(ctx context.Context, key string, claim, record []byte, ttl time.Duration) error {
	for range storage.MaxSwaps {
		p := s.read(ctx, key)
		switch other := p.obstacle(claim, record); {
		case other != nil:
			return cmp.Or(p.err(), storage.ErrClaimLost)
		case p.pending() != nil: // that transaction's record has its effect with it, and so comes first
			return p.pending()
		case p.from.err != nil && p.to.err != nil:
			return p.err()
		}
		life := ttl
		for _, v := range []*view{p.from, p.to} {
			if v.holds(record) {
				life = v.remaining()
			}
		}
		if err := p.err(); err != nil {
			_ = p.answering().complete(ctx, claim, record, life)
			return err
		}
		switch err := p.from.complete(ctx, claim, record, life); {
		case err == nil:
			return p.completeSecond(ctx, claim, record, life)
		case !errors.Is(err, storage.ErrClaimLost):
			_ = p.to.complete(ctx, claim, record, life)
			return err
		}
	}
	return storage.ErrContended
}

// completeSecond gives to a record that from has taken. It replaces a claim that has come
// meanwhile, since the record may have been replayed. Another record stands, in both stores.
func (p pair) completeSecond(ctx context.Context, claim, record []byte, ttl time.Duration) error {
	for range storage.MaxSwaps {
		lost := p.to.complete(ctx, claim, record, ttl)
		if !errors.Is(lost, storage.ErrClaimLost) {
			return lost
		}
		switch p.to = p.to.store.read(ctx, p.to.key); {
		case p.to.err != nil || p.to.pending != nil:
			return cmp.Or(p.to.err, p.to.pending)
		case p.to.value != nil && !p.to.isClaim() && !p.to.holds(claim) && !p.to.holds(record):
			return cmp.Or(p.from.store.failed(p.from.store.Complete(ctx, p.to.key, record, p.to.value, p.to.remaining())), lost)
		}
	}
	return storage.ErrContended
}

func (s *store) Release(ctx context.Context, key string, claim []byte) error {
	first, cancel := halfTime(ctx)
	defer cancel()
	return errors.Join(s.from.failed(s.from.Release(first, key, claim)), s.to.failed(s.to.Release(ctx, key, claim)))
}

func (s *store) Delete(ctx context.Context, key string) error {
	was := s.to.read(ctx, key)
	if was.err != nil {
		return was.err
	}
	if err := s.from.Delete(ctx, key); err != nil {
		return s.from.failed(err)
	}
	if err := s.to.Delete(ctx, key); err != nil || !was.isFinal() {
		return s.to.failed(err)
	}
	return s.from.drop(ctx, key, was.value) // which a reader may have copied between the two
}
