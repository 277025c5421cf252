package idempotency_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/internal/storage"
	"github.com/idemgen/idemgen/runtime/storetest"
)

const (
	moveLease = 30 * time.Second
	moveTTL   = time.Hour
)

var errMoveFault = errors.New("a fault that the test has made")

// A hookedStore asks before each call, and fails that call with the answer.
type hookedStore struct {
	idempotency.Store
	before func(ctx context.Context, method string) error
}

func (s *hookedStore) Unwrap() idempotency.Store { return s.Store }

func (s *hookedStore) Claim(ctx context.Context, key string, claim []byte, life time.Duration) ([]byte, bool, error) {
	err := s.before(ctx, "Claim")
	if err != nil && !errors.Is(err, storage.ErrAtRisk) {
		return nil, false, err
	}
	found, claimed, failure := s.Store.Claim(ctx, key, claim, life)
	return found, claimed && err == nil, errors.Join(err, failure)
}

func (s *hookedStore) Renew(ctx context.Context, key string, old, claim []byte, life time.Duration) ([]byte, bool, error) {
	if err := s.before(ctx, "Renew"); err != nil {
		return nil, false, err
	}
	return s.Store.Renew(ctx, key, old, claim, life)
}

func (s *hookedStore) Complete(ctx context.Context, key string, claim, record []byte, ttl time.Duration) error {
	if err := s.before(ctx, "Complete"); err != nil {
		return err
	}
	return s.Store.Complete(ctx, key, claim, record, ttl)
}

func (s *hookedStore) Release(ctx context.Context, key string, claim []byte) error {
	if err := s.before(ctx, "Release"); err != nil {
		return err
	}
	return s.Store.Release(ctx, key, claim)
}

func (s *hookedStore) Lookup(ctx context.Context, key string) ([]byte, time.Duration, error) {
	err := s.before(ctx, "Lookup")
	if err != nil && !errors.Is(err, idempotency.ErrInFlight) {
		return nil, 0, err
	}
	value, left, failure := s.Store.Lookup(ctx, key)
	return value, left, errors.Join(err, failure)
}

func failingOn(store idempotency.Store, failing string, err error) idempotency.Store {
	return &hookedStore{store, func(_ context.Context, method string) error {
		if method == failing {
			return err
		}
		return nil
	}}
}

// A move has an instance on one store alone, and another that moves. Both encrypt.
type move struct {
	t            *testing.T
	own, other   idempotency.Store // the lone instance's store, and the one that it lacks
	ownIsFrom    bool
	lone, moving *idempotency.Guard
	runs         atomic.Int32
}

// atEachStage runs test beside an instance on from, and beside one on to.
func atEachStage(t *testing.T, test func(*testing.T, *move)) {
	for _, side := range []string{"from", "to"} {
		t.Run("beside "+side, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, newMove(t, side == "from")) })
		})
	}
}

func newMove(t *testing.T, ownIsFrom bool) *move {
	own, other := idempotency.NewMemoryStore(1<<20), idempotency.NewMemoryStore(1<<20)
	t.Cleanup(own.Close)
	t.Cleanup(other.Close)
	m := &move{t: t, own: own, other: other, ownIsFrom: ownIsFrom}
	m.lone, m.moving = m.on(own), m.between(own, other)
	return m
}

func (m *move) on(store idempotency.Store) *idempotency.Guard {
	guard, err := idempotency.New(idempotency.Config{
		Prefix: "move", Store: store, Lease: moveLease, EncryptionKey: bytes.Repeat([]byte{7}, 32), Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		m.t.Fatal(err)
	}
	m.t.Cleanup(func() { _ = guard.Close() })
	return guard
}

func (m *move) between(own, other idempotency.Store) *idempotency.Guard {
	if m.ownIsFrom {
		return m.on(idempotency.NewMovingStore(own, other))
	}
	return m.on(idempotency.NewMovingStore(other, own))
}

var moveJob = idempotency.Job{Name: "order", Key: "k", Input: []byte("input"), TTL: moveTTL, Resumable: true}

func (m *move) count(context.Context) (int32, error) { return m.runs.Add(1), nil }

func (m *move) countInStep(ctx context.Context) (int32, error) {
	return idempotency.Step(ctx, "charge", m.count)
}

func (m *move) failAfterStep(ctx context.Context) (int32, error) {
	_, err := m.countInStep(ctx)
	return 0, errors.Join(err, errMoveFault)
}

// want delivers the job to guard, and checks what that gives.
func (m *move) want(guard *idempotency.Guard, work func(context.Context) (int32, error), want int32, wantErr error) {
	m.t.Helper()
	if got, _, err := idempotency.Do(m.t.Context(), guard, moveJob, work); got != want || !errors.Is(err, wantErr) {
		m.t.Errorf("the job gives %d, %v; want %d, %v", got, err, want, wantErr)
	}
}

func TestMovingStoreKeepsTheContractOfAStore(t *testing.T) {
	t.Parallel()
	from, to := idempotency.NewMemoryStore(64<<20), idempotency.NewMemoryStore(64<<20)
	defer from.Close()
	defer to.Close()
	storetest.Run(t, idempotency.NewMovingStore(from, to))
}

func TestMovingReplayCopiesTheRecordWithItsTime(t *testing.T) {
	atEachStage(t, func(t *testing.T, m *move) {
		m.want(m.lone, m.count, 1, nil)
		time.Sleep(moveTTL / 4)
		m.want(m.moving, m.count, 1, nil)
		next := m.on(m.other)
		if info, err := next.InspectJob(t.Context(), moveJob); err != nil || info.Expires != moveTTL/4*3 {
			t.Errorf("the copy has %v left (%v), want %v", info.Expires, err, moveTTL/4*3)
		}
		m.want(next, m.count, 1, nil)
	})
}

func TestMovingTakeoverLeavesAKeyWholeInTheOtherStore(t *testing.T) {
	atEachStage(t, func(_ *testing.T, m *move) {
		m.want(m.lone, m.failAfterStep, 0, errMoveFault)
		m.want(m.moving, m.failAfterStep, 0, errMoveFault)
		m.wantResumed(m.on(m.other))
	})
}

func TestMovingInstanceListsAndResumesWhatALoneOneLeft(t *testing.T) {
	atEachStage(t, func(t *testing.T, m *move) {
		m.want(m.moving, m.failAfterStep, 0, errMoveFault)
		m.want(m.lone, m.failAfterStep, 0, errMoveFault)
		var attempts []int
		for info, err := range m.moving.Unfinished(t.Context()) {
			if attempts = append(attempts, info.Attempts); err != nil {
				t.Error(err)
			}
		}
		if fmt.Sprint(attempts) != "[2]" {
			t.Errorf("the unfinished keys have had %v attempts, want one key with 2", attempts)
		}
		m.wantResumed(m.moving)
		m.want(m.lone, m.count, 1, nil)
	})
	atEachStage(t, func(_ *testing.T, m *move) {
		m.want(m.lone, m.failAfterStep, 0, errMoveFault)
		m.wantResumed(m.moving)
	})
}

func (m *move) wantResumed(guard *idempotency.Guard) {
	m.t.Helper()
	ctx, cancel := context.WithTimeout(m.t.Context(), 3*moveLease)
	defer cancel()
	_ = idempotency.Resume(ctx, guard, moveJob.Name, func(ctx context.Context, _ idempotency.Job) (int32, error) { return m.countInStep(ctx) })
	m.want(guard, m.count, 1, nil)
}

func TestMovingInstanceSeesALoneOnesRenewals(t *testing.T) {
	atEachStage(t, func(_ *testing.T, m *move) {
		m.want(m.moving, m.failAfterStep, 0, errMoveFault)
		m.want(m.lone, func(ctx context.Context) (int32, error) {
			time.Sleep(3 * moveLease)
			m.want(m.moving, m.count, 0, idempotency.ErrInFlight)
			return m.countInStep(ctx)
		}, 1, nil)
		m.want(m.moving, m.count, 1, nil)
	})
}

func TestMovingStoreNeverUndoesAnErasure(t *testing.T) {
	for _, byLone := range []bool{false, true} {
		atEachStage(t, func(t *testing.T, m *move) {
			m.want(m.moving, m.countInStep, 1, nil)
			eraser := m.moving
			if byLone {
				eraser = m.lone
			}
			if found, err := eraser.EraseJob(t.Context(), moveJob); !found || err != nil {
				t.Fatal(found, err)
			}
			for _, guard := range []*idempotency.Guard{m.moving, m.lone, m.on(m.other)} {
				m.want(guard, m.count, 0, idempotency.ErrSpent)
			}
		})
	}
}

func TestMovingForgetClearsBothStores(t *testing.T) {
	atEachStage(t, func(t *testing.T, m *move) {
		m.want(m.moving, m.countInStep, 1, nil)
		if err := m.moving.ForgetJob(t.Context(), moveJob); err != nil {
			t.Fatal(err)
		}
		for _, store := range []idempotency.Store{m.own, m.other} {
			if keys, _, _ := store.(*idempotency.MemoryStore).Scan(t.Context(), "", "", false); len(keys) > 0 {
				t.Errorf("a store still has %q", keys)
			}
		}
	})
}

func TestMovingInstanceReplaysTheRunThatFollowsALoneForget(t *testing.T) {
	atEachStage(t, func(t *testing.T, m *move) {
		m.want(m.moving, m.count, 1, nil)
		time.Sleep(time.Second)
		if err := m.lone.ForgetJob(t.Context(), moveJob); err != nil {
			t.Fatal(err)
		}
		m.want(m.lone, m.count, 2, nil)
		m.want(m.moving, m.count, 2, nil)
		m.want(m.on(m.other), m.count, 2, nil)
	})
}

func TestMovingStoreLosesNothingWhileOneStoreIsDown(t *testing.T) {
	for name, fail := range map[string]func(context.Context) error{
		"it refuses": func(context.Context) error { return errMoveFault },
		"it hangs":   func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() },
	} {
		t.Run(name, func(t *testing.T) {
			atEachStage(t, func(t *testing.T, m *move) {
				var down atomic.Bool
				other := &hookedStore{m.other, func(ctx context.Context, _ string) error {
					if down.Load() {
						return fail(ctx)
					}
					return nil
				}}
				m.want(m.between(m.own, other), func(ctx context.Context) (int32, error) {
					down.Store(true)
					time.Sleep(2*moveLease + time.Second/2) // so that the record meets a renewal which hangs
					m.want(m.lone, m.count, 0, idempotency.ErrInFlight)
					return m.count(ctx)
				}, 1, nil)
				m.want(m.lone, m.count, 1, nil)

				second := m.between(m.own, other)
				m.want(second, m.count, 1, nil)
				if _, _, err := idempotency.Do(t.Context(), second, idempotency.Job{Name: "order", Key: "new"}, m.count); !errors.Is(err, idempotency.ErrStoreUnavailable) {
					t.Errorf("a new key gives %v, want ErrStoreUnavailable", err)
				}
				if err := second.Check(t.Context()); err == nil {
					t.Error("Check passes")
				}
				down.Store(false)
				time.Sleep(moveLease)
				m.want(m.on(m.other), m.count, 1, nil)
			})
		})
	}
}

func TestMovingReplayEndsAHalfDoneWriteFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMove(t, false)
		m.want(m.moving, m.failAfterStep, 0, errMoveFault)
		var came bool
		late := m.between(m.own, &hookedStore{m.other, func(_ context.Context, method string) error {
			if method == "Renew" && !came { // between its look at the key and its takeover
				came = true
				m.want(m.between(failingOn(m.own, "Complete", errMoveFault), m.other), m.count, 2, nil)
			}
			return nil
		}})
		m.want(late, m.count, 2, nil)
		time.Sleep(2 * moveLease)
		m.want(m.lone, m.count, 2, nil)
	})
}

func TestMovingTakeoverThatFailsLeavesALoneOnesClaim(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMove(t, false)
		m.want(m.moving, m.failAfterStep, 0, errMoveFault)
		running, finish := make(chan struct{}), make(chan struct{})
		var came atomic.Bool
		m.want(m.between(&hookedStore{m.own, func(_ context.Context, method string) error {
			if method != "Renew" || came.Swap(true) {
				return nil
			}
			go m.want(m.lone, func(ctx context.Context) (int32, error) {
				close(running)
				<-finish
				return m.countInStep(ctx)
			}, 1, nil)
			<-running
			return errMoveFault
		}}, m.other), m.count, 0, idempotency.ErrStoreUnavailable)
		for range 8 { // the guard takes its claim back meanwhile
			time.Sleep(moveLease / 4)
			m.want(m.moving, m.count, 0, idempotency.ErrInFlight)
		}
		close(finish)
		synctest.Wait()
		m.want(m.moving, m.count, 1, nil)
	})
}

func TestMovingReplayLeavesTheClaimThatFollowsAnExpiry(t *testing.T) {
	atEachStage(t, func(t *testing.T, m *move) {
		const lag = 200 * time.Millisecond
		m.want(m.lone, m.count, 1, nil)
		m.want(m.between(m.own, &hookedStore{m.other, func(context.Context, string) error { time.Sleep(lag); return nil }}), m.count, 1, nil)
		info, err := m.lone.InspectJob(t.Context(), moveJob)
		if err != nil {
			t.Fatal(err)
		}
		time.Sleep(info.Expires) // the copy outlives that
		m.want(m.lone, func(ctx context.Context) (int32, error) {
			m.want(m.moving, m.count, 1, nil)
			time.Sleep(time.Second)
			m.want(m.moving, m.count, 0, idempotency.ErrInFlight)
			return m.count(ctx)
		}, 2, nil)
	})
}

func TestMovingInstanceLeavesAPendingKeyAlone(t *testing.T) {
	atEachStage(t, func(_ *testing.T, m *move) {
		m.want(m.moving, m.failAfterStep, 0, errMoveFault)
		m.want(m.between(failingOn(m.own, "Lookup", idempotency.ErrInFlight), m.other), m.count, 0, idempotency.ErrInFlight)
	})
}

func TestMovingClaimIsAtRiskOnlyIfItIsInBothStores(t *testing.T) {
	atEachStage(t, func(t *testing.T, m *move) {
		risky := failingOn(m.own, "Claim", storage.ErrAtRisk)
		for key, other := range map[string]idempotency.Store{"lands": m.other, "fails": failingOn(m.other, "Claim", errMoveFault)} {
			from, to := risky, other
			if !m.ownIsFrom {
				from, to = to, from
			}
			_, _, err := idempotency.NewMovingStore(from, to).Claim(t.Context(), key, []byte("claim"), time.Minute)
			value, _, _ := m.other.Lookup(t.Context(), key)
			if lands := key == "lands"; err == nil || errors.Is(err, storage.ErrAtRisk) != lands || (value != nil) != lands {
				t.Errorf("a claim that %s in the other store gives %v, and leaves %q there", key, err, value)
			}
		}
	})
}

func TestTransactionsFailThroughAMovingStoreWithTheReason(t *testing.T) {
	atEachStage(t, func(t *testing.T, m *move) {
		var errs []error
		write := func(string, []byte, []byte, time.Duration) error { return nil }
		result := func(ctx context.Context) (int32, error) { //nolint:unparam // it is a step's function
			errs = append(errs, idempotency.ResultWith(ctx, m.own, int32(1), write))
			return 1, nil
		}
		m.want(m.moving, func(ctx context.Context) (int32, error) {
			_, _ = result(ctx)
			return idempotency.Step(ctx, "charge", result)
		}, 1, nil)
		request := httptest.NewRequest(http.MethodPost, "/", nil)
		request.Header.Set("Idempotency-Key", "0123456789abcdef")
		m.moving.Middleware(idempotency.Policy{Operation: "POST /"}, func(*http.Request) string { return "ann" })(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			errs = append(errs, idempotency.CompleteWith(r.Context(), m.own, func(http.ResponseWriter) error { return nil }, write))
		})).ServeHTTP(httptest.NewRecorder(), request)
		if strings.Count(fmt.Sprint(errs), "no transaction can cover both") != 3 {
			t.Errorf("a job, a step and a request get %v", errs)
		}
	})
}

type unfitStore struct{ idempotency.Store }

func (unfitStore) Check(context.Context) error { return errMoveFault }

func TestMovingStoreHasTheOptionalMethodsOfItsStores(t *testing.T) {
	atEachStage(t, func(t *testing.T, m *move) {
		if err := m.moving.Check(t.Context()); err != nil {
			t.Error(err)
		}
		guard := m.between(failingOn(unfitStore{m.own}, "", nil), m.other)
		if err := guard.Check(t.Context()); !errors.Is(err, errMoveFault) {
			t.Errorf("Check gives %v, want the store's own error", err)
		}
		m.want(guard, m.count, 0, errors.ErrUnsupported) // it has no Scan
	})
}

func TestMovingStoreNeedsTwoStores(t *testing.T) {
	store := idempotency.NewMemoryStore(1 << 20)
	for name, other := range map[string]idempotency.Store{
		"nil": nil, "a nil pointer": (*idempotency.MemoryStore)(nil), "the same": store, "a wrapper of the same": failingOn(store, "", nil),
	} {
		t.Run(name, func(t *testing.T) {
			defer func() {
				if p := fmt.Sprint(recover()); !strings.Contains(p, "to move between") {
					t.Errorf("it panics with %s", p)
				}
			}()
			idempotency.NewMovingStore(store, other)
		})
	}
}
