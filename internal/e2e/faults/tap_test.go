package faults

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/idemgen/idemgen/internal/testwait"
	idempotency "github.com/idemgen/idemgen/runtime"
)

// A verb is a method of a store.
type verb string

const (
	claims    verb = "claims"
	lookups   verb = "lookups"
	renewals  verb = "renewals"
	completes verb = "records"
	releases  verb = "releases"
)

// A tap stands between a guard and its store, and counts the calls that have
// returned.
type tap struct {
	idempotency.Store

	// around, if set, makes each call by way of send, or fails it.
	around func(v verb, key string, send func() error) error

	mu              sync.Mutex
	served, refused map[verb]int
}

func tapInto(store idempotency.Store) *tap {
	return &tap{Store: store, served: map[verb]int{}, refused: map[verb]int{}}
}

func (s *tap) call(v verb, key string, send func() error) (err error) {
	if s.around != nil {
		err = s.around(v, key, send)
	} else {
		err = send()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		s.served[v]++
	} else {
		s.refused[v]++
	}
	return err
}

func (s *tap) succeeded(v verb) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.served[v]
}

func (s *tap) failed(v verb) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.refused[v]
}

// awaitRenewals calls meanwhile until n more renewals have succeeded. A guard
// renews three times in a lease, so four outlast whatever came before them.
func (s *tap) awaitRenewals(t *testing.T, n int, meanwhile func()) {
	t.Helper()
	want := s.succeeded(renewals) + n
	testwait.For(t, fmt.Sprint(n, " renewals"), func() bool {
		meanwhile()
		return s.succeeded(renewals) >= want
	})
}

func (s *tap) Claim(ctx context.Context, key string, claim []byte, lease time.Duration) (found []byte, claimed bool, err error) {
	err = s.call(claims, key, func() (err error) {
		found, claimed, err = s.Store.Claim(ctx, key, claim, lease)
		return err
	})
	if err != nil {
		return nil, false, err
	}
	return found, claimed, nil
}

func (s *tap) Lookup(ctx context.Context, key string) (value []byte, expires time.Duration, err error) {
	err = s.call(lookups, key, func() (err error) {
		value, expires, err = s.Store.Lookup(ctx, key)
		return err
	})
	if err != nil {
		return nil, 0, err
	}
	return value, expires, nil
}

func (s *tap) Renew(ctx context.Context, key string, old, claim []byte, lifetime time.Duration) (found []byte, renewed bool, err error) {
	err = s.call(renewals, key, func() (err error) {
		found, renewed, err = s.Store.Renew(ctx, key, old, claim, lifetime)
		return err
	})
	if err != nil {
		return nil, false, err
	}
	return found, renewed, nil
}

func (s *tap) Complete(ctx context.Context, key string, claim, record []byte, ttl time.Duration) error {
	return s.call(completes, key, func() error { return s.Store.Complete(ctx, key, claim, record, ttl) })
}

func (s *tap) Release(ctx context.Context, key string, claim []byte) error {
	return s.call(releases, key, func() error { return s.Store.Release(ctx, key, claim) })
}
