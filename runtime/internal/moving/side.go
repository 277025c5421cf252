package moving

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/idemgen/idemgen/runtime/internal/storage"
)

// A side is one of the two stores.
type side struct {
	storage.Backend
	name   string
	layers []storage.Backend
}

// failed says which store err is from. err may be nil.
func (s *side) failed(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the store to move %s: %w", s.name, err)
}

// halfTime leaves time for the other store, should this call hang.
func halfTime(ctx context.Context) (context.Context, context.CancelFunc) {
	if deadline, ok := ctx.Deadline(); ok {
		return context.WithTimeout(ctx, time.Until(deadline)/2)
	}
	return ctx, func() {}
}

// A view is a key in one store, as a call has found it.
type view struct {
	version
	store   *side
	key     string
	asked   time.Time
	pending error // an open transaction has written the key's record
	err     error // nothing is known of the key
}

func decode(ctx context.Context, key string, value []byte) version {
	v := version{value: value}
	if value != nil {
		r, err := storage.CodecOf(ctx).Decode(key, value)
		v.Record, v.readable = r, err == nil
	}
	return v
}

func (s *side) read(ctx context.Context, key string) *view {
	ctx, cancel := halfTime(ctx)
	defer cancel()
	v := &view{store: s, key: key, asked: time.Now()}
	value, left, err := s.Lookup(ctx, key)
	if errors.Is(err, storage.ErrInFlight) {
		v.pending = s.failed(err)
	} else if v.err = s.failed(err); err != nil {
		return v
	}
	v.version = decode(ctx, key, value)
	v.left = left
	return v
}

// remaining returns the time that the value has left by now.
func (v *view) remaining() time.Duration { return max(v.left-time.Since(v.asked), time.Millisecond) }

// swap puts claim in the place of what v has found, or returns what is there instead. With
// [storage.ErrAtRisk] it has swapped.
func (v *view) swap(ctx context.Context, claim []byte, lifetime time.Duration) (found []byte, swapped bool, err error) {
	if v.value == nil {
		found, swapped, err = v.store.Claim(ctx, v.key, claim, lifetime)
	} else {
		found, swapped, err = v.store.Renew(ctx, v.key, v.value, claim, lifetime)
	}
	return found, swapped && err == nil || errors.Is(err, storage.ErrAtRisk), v.store.failed(err)
}

// restore takes back a swap. If that fails the claim stays, as one does whose process has died.
func (v *view) restore(ctx context.Context, claim []byte) {
	if v.value == nil || v.holds(claim) {
		_ = v.store.Release(ctx, v.key, claim)
	} else {
		_, _, _ = v.store.Renew(ctx, v.key, claim, v.value, v.remaining())
	}
}

// complete puts record in the place of what v has found, or of old if that was nothing.
func (v *view) complete(ctx context.Context, old, record []byte, ttl time.Duration) error {
	if v.value != nil {
		old = v.value
	}
	return v.store.failed(v.store.Complete(ctx, v.key, old, record, ttl))
}

// drop deletes key if it holds value. Release need not remove a record.
func (s *side) drop(ctx context.Context, key string, value []byte) error {
	if v := s.read(ctx, key); v.value == nil || !bytes.Equal(v.value, value) {
		return v.err
	}
	return s.failed(s.Delete(ctx, key))
}
