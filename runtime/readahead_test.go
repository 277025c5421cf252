package idempotency_test

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	idempotency "github.com/idemgen/idemgen/runtime"
)

// A slowReader takes a millisecond for a lookup, and fails those beyond its capacity.
type slowReader struct {
	idempotency.Store
	capacity         int64
	running, lookups atomic.Int64
}

func (s *slowReader) Lookup(ctx context.Context, key string) ([]byte, time.Duration, error) {
	s.lookups.Add(1)
	crowded := s.running.Add(1) > s.capacity
	defer s.running.Add(-1)
	if time.Sleep(time.Millisecond); crowded {
		return nil, 0, errors.New("too much at once")
	}
	return s.Store.Lookup(ctx, key)
}

func TestResumedJobReadsItsResultsTogether(t *testing.T) {
	for _, tc := range []struct {
		name                     string
		steps                    int
		capacity, trips, lookups int64
	}{
		{"in one round trip", 5, 100, 1, 5},
		{"32 at a time", 40, 100, 2, 40},
		{"or one by one, if the store fails at that", 5, 1, 1 + 5, 5 + 5},
	} {
		t.Run(tc.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				memory := idempotency.NewMemoryStore(1 << 20)
				defer memory.Close()
				store := &slowReader{Store: memory, capacity: tc.capacity}
				guard, err := idempotency.New(idempotency.Config{Prefix: "shop", Store: store})
				if err != nil {
					t.Fatal(err)
				}
				defer guard.Close()

				var runs int
				var trips, lookups int64
				unfinished := errors.New("unfinished")
				for range 2 {
					_, _, err := idempotency.Do(t.Context(), guard, idempotency.Job{Name: "ship", Key: "1"}, func(ctx context.Context) (int, error) {
						start, before := time.Now(), store.lookups.Load()
						for i := range tc.steps {
							got, err := idempotency.Step(ctx, strconv.Itoa(i), func(context.Context) (int, error) { runs++; return i, nil })
							if err != nil || got != i {
								t.Errorf("step %d gave %d, %v", i, got, err)
							}
						}
						trips, lookups = time.Since(start).Milliseconds(), store.lookups.Load()-before
						return 0, unfinished
					})
					if !errors.Is(err, unfinished) {
						t.Fatal(err)
					}
				}
				if runs != tc.steps || trips != tc.trips || lookups != tc.lookups {
					t.Errorf("%d runs, and %d lookups in %d round trips; want %d, and %d in %d", runs, lookups, trips, tc.steps, tc.lookups, tc.trips)
				}
			})
		})
	}
}
