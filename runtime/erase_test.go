package idempotency_test

import (
	"bytes"
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	idempotency "github.com/idemgen/idemgen/runtime"
)

// holds reports whether any value in the store contains text.
func (s *faultyStore) holds(text string) bool {
	keys, _, _ := s.Store.(*idempotency.MemoryStore).Scan(context.Background(), "", "", false)
	for _, key := range keys {
		if value, _, _ := s.Store.Lookup(context.Background(), key); bytes.Contains(value, []byte(text)) {
			return true
		}
	}
	return false
}

// failAt fails the nth call of verb.
func (s *faultyStore) failAt(verb string, n int32) {
	var calls atomic.Int32
	s.on(func(called string) error {
		if called == verb && calls.Add(1) == n {
			return errDown
		}
		return nil
	})
}

// A hookedDeletes passes Delete through the hook too.
type hookedDeletes struct{ *faultyStore }

func (s hookedDeletes) Delete(ctx context.Context, key string) error {
	return s.after("delete", func() error { return s.Store.Delete(ctx, key) })
}

func TestAnErasureRemovesAJobsInput(t *testing.T) {
	for name, before := range map[string]func(*service, *faultyStore){
		"after a deferred result": func(s *service, store *faultyStore) {
			store.failAt("complete", 1)
			_, _, _ = idempotency.Do(s.t.Context(), s.guard, payout, work(s, 1, nil))
		},
		"after a failed claim": func(s *service, store *faultyStore) {
			store.failAt("claim", 2)
			_, _, _ = idempotency.Do(s.t.Context(), s.guard, payout, work(s, 1, nil))
		},
		"after a failed claim and a delivery": func(s *service, store *faultyStore) {
			store.failAt("claim", 2)
			for range 2 {
				_, _, _ = idempotency.Do(s.t.Context(), s.guard, payout, work(s, 1, nil))
			}
		},
		"after a failed claim and an erasure that broke off": func(s *service, store *faultyStore) {
			store.failAt("claim", 2)
			_, _, _ = idempotency.Do(s.t.Context(), s.guard, payout, work(s, 1, nil))
			store.failAt("delete", 1)
			_, _ = s.guard.EraseJob(s.t.Context(), payout)
		},
		"after an erasure that broke off": func(s *service, store *faultyStore) {
			s.fail(payout)
			store.failAt("delete", 1)
			_, _ = s.guard.EraseJob(s.t.Context(), payout)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				store := newFaultyStore(t)
				s := newWorker(t, idempotency.Config{Store: hookedDeletes{store}})
				before(s, store)
				time.Sleep(5 * time.Minute)
				if found, err := s.guard.EraseJob(t.Context(), payout); err != nil || store.holds("700 EUR") {
					t.Errorf("got %t, %v, and the input is left: %t", found, err, store.holds("700 EUR"))
				}
			})
		})
	}
}

func TestErasingByIDRemovesTheInputOfAFailedClaim(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newFaultyStore(t)
		s := newWorker(t, idempotency.Config{Store: store})
		store.failAt("claim", 2)
		_, _, _ = idempotency.Do(t.Context(), s.guard, payout, work(s, 1, nil))
		s.fail(payout)
		info, _ := s.guard.InspectJob(t.Context(), payout)
		if found, err := s.guard.EraseID(t.Context(), info.ID); !found || err != nil || store.holds("700 EUR") {
			t.Errorf("got %t, %v, and an input is left: %t", found, err, store.holds("700 EUR"))
		}
	})
}

// Each call to the store takes a tick, and the delivery begins at each point of the erasure.
func TestAJobThatRacesItsErasureIsErasedOrResumed(t *testing.T) {
	const tick = 10 * time.Millisecond
	for lead := -8 * tick; lead < 8*tick; lead += tick {
		synctest.Test(t, func(t *testing.T) {
			store := newFaultyStore(t)
			store.on(func(string) error { time.Sleep(tick); return nil })
			config := idempotency.Config{Store: hookedDeletes{store}}
			s, support := newWorker(t, config), newWorker(t, config)
			go func() {
				time.Sleep(time.Second + lead + tick/2)
				_, _, _ = idempotency.Do(t.Context(), s.guard, payout, work(s, 0, errWork))
			}()
			time.Sleep(time.Second)
			found, err := support.guard.EraseJob(t.Context(), payout)
			time.Sleep(time.Minute)
			store.heal()
			s.resume(func(context.Context, idempotency.Job) (int, error) { return 1, nil })
			want := idempotency.KeyStored
			if found && err == nil {
				want = idempotency.KeySpent
			}
			if info, _ := s.guard.InspectJob(t.Context(), payout); info.State != want || store.holds("700 EUR") {
				t.Errorf("at %v, EraseJob gave %t, %v; the job is %v, and its input is left: %t", lead, found, err, info.State, store.holds("700 EUR"))
			}
		})
	}
}

func TestErasingAJobThatIsNotResumableOnlySwaps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, job := newFaultyStore(t), payout
		job.Resumable = false
		s := newWorker(t, idempotency.Config{Store: hookedDeletes{store}})
		_, _, _ = idempotency.Do(t.Context(), s.guard, job, func(ctx context.Context) (string, error) {
			return idempotency.Step(ctx, "pay", func(context.Context) (string, error) { return "ann's account", nil })
		})
		store.on(func(verb string) error {
			if verb != "lookup" && verb != "complete" {
				t.Errorf("the store got a %s", verb)
			}
			return nil
		})
		if found, err := s.guard.EraseJob(t.Context(), job); !found || err != nil || store.holds("ann's account") {
			t.Errorf("got %t, %v, and the result is left: %t", found, err, store.holds("ann's account"))
		}
	})
}

func TestNoStepResultArrivesAfterAnErasure(t *testing.T) {
	for _, name := range []string{"deferred", "stalled"} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				store, cut := newFaultyStore(t), newFaultyStore(t)
				cut.Store = store.Store
				s, support := newWorker(t, idempotency.Config{Store: cut}), newWorker(t, idempotency.Config{Store: store})
				go func() {
					_, _, _ = idempotency.Do(t.Context(), s.guard, payout, func(ctx context.Context) (string, error) {
						return idempotency.Step(ctx, "pay", func(context.Context) (string, error) {
							if cut.fail(); name == "stalled" {
								time.Sleep(3 * time.Minute)
							}
							return "ann's account", nil
						})
					})
				}()
				time.Sleep(2 * time.Minute)
				if found, err := support.guard.EraseJob(t.Context(), payout); !found || err != nil {
					t.Errorf("got %t, %v", found, err)
				}
				cut.heal()
				if time.Sleep(5 * time.Minute); store.holds("ann's account") {
					t.Error("the step's result is in the store")
				}
			})
		})
	}
}

func TestAJobThatIsBeingForgottenIsNotResumedWithoutItsResults(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, cut := newFaultyStore(t), newFaultyStore(t)
		cut.Store = store.Store
		dying, s := newWorker(t, idempotency.Config{Store: cut}), newWorker(t, idempotency.Config{Store: hookedDeletes{store}})
		go func() {
			_, _, _ = idempotency.Do(t.Context(), dying.guard, payout, func(ctx context.Context) (int, error) {
				_, _ = idempotency.Step(ctx, "pay", work(dying, 7, nil))
				cut.fail()
				<-t.Context().Done()
				return 0, errWork
			})
		}()
		time.Sleep(2 * time.Minute)
		store.failAt("delete", 2)
		err := s.guard.ForgetJob(t.Context(), payout)
		s.resume(func(ctx context.Context, _ idempotency.Job) (int, error) {
			return idempotency.Step(ctx, "pay", work(s, 8, nil))
		})
		if time.Sleep(time.Minute); s.runs.Load() != 0 {
			t.Errorf("after %v, Resume has paid again", err)
		}
	})
}

func TestAJobThatIsDeliveredAgainAfterForgetIsResumed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newWorker(t, idempotency.Config{})
		_, _, _ = idempotency.Do(t.Context(), s.guard, payout, func(context.Context) (int, error) {
			_ = s.guard.ForgetJob(t.Context(), payout)
			time.Sleep(time.Minute)
			return 0, errWork
		})
		s.fail(payout)
		s.resume(func(context.Context, idempotency.Job) (int, error) { return 1, nil })
		time.Sleep(time.Hour)
		if info, _ := s.guard.InspectJob(t.Context(), payout); info.State != idempotency.KeyStored {
			t.Errorf("the job is %v", info.State)
		}
	})
}
