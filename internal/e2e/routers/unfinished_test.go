package routers

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/idemgen/idemgen/internal/e2e/routers/script"
	idempotency "github.com/idemgen/idemgen/runtime"
)

var rum = request{body: `{"item":"rum"}`}

func textReply(status int, body string) script.Reply {
	return script.Reply{Status: status, Body: strings.NewReader(body)}
}

// onRun makes the handler's nth run call handler, and leaves the others as they are.
func (s *service) onRun(n int64, handler script.Handler) {
	other := s.handler
	s.handler = func(ctx context.Context, item string) script.Reply {
		if s.runs.Load() == n {
			return handler(ctx, item)
		}
		return other(ctx, item)
	}
}

// keyIs checks the state of ann's key-1.
func (s *service) keyIs(want idempotency.KeyState) {
	s.Helper()
	if info, err := s.guard.Inspect(s.Context(), "ann", "key-1", ""); err != nil || info.State != want {
		s.Errorf("the key is %v (error: %v), want %v", info.State, err, want)
	}
}

func TestFailureThatLeavesNothingToRememberFreesTheKey(t *testing.T) {
	everywhere(t, func(s *service) {
		s.onRun(1, func(context.Context, string) script.Reply { return textReply(503, "later") })
		s.fresh(s.send(request{}), 503)
		s.keyIs(idempotency.KeyAbsent)
		s.created(s.send(rum), "rum")
	})
}

func TestFailureAfterTakingTheIDLeavesTheKeyUnfinished(t *testing.T) {
	inEitherContext(t, func(s *service) {
		s.answers(503, "later")
		s.onRun(1, func(ctx context.Context, _ string) script.Reply {
			id, _ := idempotency.ID(ctx)
			return textReply(503, id)
		})
		s.onRun(3, func(context.Context, string) script.Reply { return textReply(201, "made") })
		for range 2 { // the second attempt takes no id
			s.fresh(s.send(request{}), 503)
			s.keyIs(idempotency.KeyUnfinished)
			s.refused(s.send(rum), "key_reused")
			s.refused(s.send(request{route: quotes}), "key_reused")
			s.observed("released", "key_reused", "key_reused")
		}
		s.settles(request{}, s.fresh(s.send(request{}), 201), "stored")
		s.ran(3)
	})
}

func TestRedirectedRequestKeepsItsKey(t *testing.T) {
	everywhere(t, func(s *service) {
		for i, status := range []int{http.StatusTemporaryRedirect, http.StatusPermanentRedirect} {
			s.onRun(int64(2*i+1), func(context.Context, string) script.Reply { return textReply(status, "moved") })
		}
		for _, status := range []int{http.StatusTemporaryRedirect, http.StatusPermanentRedirect} {
			key := withKey(strconv.Itoa(status))
			s.fresh(s.send(request{route: payments, header: key}), status)
			s.created(s.send(request{route: orders, header: key}), "tea")
		}
	})
}

func TestKeptRedirectIsStored(t *testing.T) {
	everywhere(t, func(s *service) {
		s.handler = func(ctx context.Context, _ string) script.Reply {
			return textReply(http.StatusPermanentRedirect, fmt.Sprint(idempotency.Keep(ctx)))
		}
		s.ranOnce(request{}, http.StatusPermanentRedirect)
	})
}

func TestOnlyASuccessIsStoredFromAnAttemptThatReachedNoStepOfItsKey(t *testing.T) {
	everywhere(t, func(s *service) {
		c := s.checksOut(1)
		s.onRun(2, func(context.Context, string) script.Reply { return textReply(402, "no funds are left") })
		s.onRun(3, func(context.Context, string) script.Reply { return textReply(303, "see the charge") })
		s.onRun(4, func(context.Context, string) script.Reply { return textReply(202, "staff will book it") })
		for _, status := range []int{500, 402, 303} {
			s.fresh(s.send(request{}), status)
			s.observed("released")
			s.keyIs(idempotency.KeyUnfinished)
		}
		s.settles(request{}, s.fresh(s.send(request{}), 202), "stored")
		c.had(s, "charge tea")
	})
}

func TestRefusalOfAnAttemptThatReachedAStepIsStored(t *testing.T) {
	everywhere(t, func(s *service) {
		c := s.checksOut(1)
		s.onRun(2, func(ctx context.Context, item string) script.Reply {
			c.handle(ctx, item)
			return textReply(402, "declined")
		})
		s.fresh(s.send(request{}), 500)
		s.observed("released")
		s.settles(request{}, s.fresh(s.send(request{}), 402), "stored")
	})
}

func TestRetriesRunNothingForALeaseAfterAPanic(t *testing.T) {
	everywhere(t, func(s *service) {
		s.onRun(1, func(context.Context, string) script.Reply { panic(errBroken) })
		s.config.Lease = time.Hour
		s.fresh(s.send(request{}), 500)
		got := s.send(request{})
		s.refused(got, "handler_failed")
		if wait, err := strconv.Atoi(got.header.Get("Retry-After")); err != nil || wait < 1 || wait > 3600 {
			s.Errorf("got %v, want a Retry-After within the lease", got)
		}
		s.refused(s.send(rum), "key_reused")
		s.keyIs(idempotency.KeyUnfinished)
		s.ran(1)
		s.observed("released", "handler_failed", "key_reused")
	})
}

func TestRetryRunsOnceThePauseAfterAPanicIsOver(t *testing.T) {
	t.Parallel()
	const lease = 500 * time.Millisecond
	// The services wait for the lease together.
	var retries []func()
	for _, r := range routers {
		for _, strict := range []bool{false, true} {
			if strict && r.handwritten || !strict && r.lacks != nil && r.lacks.MatchString("/plain") {
				continue
			}
			s := newService(t, r, strict)
			s.onRun(1, func(context.Context, string) script.Reply { panic(errBroken) })
			s.config.Lease = lease
			s.fresh(s.send(request{}), 500)
			retries = append(retries, func() {
				s.refused(s.send(rum), "key_reused")
				s.created(s.send(request{}), "tea")
			})
		}
	}
	time.Sleep(lease + lease/5)
	for _, retry := range retries {
		retry()
	}
}

func TestAbortedHandlerIsAnOrdinaryFailure(t *testing.T) {
	everywhere(t, func(s *service) {
		s.onRun(1, func(context.Context, string) script.Reply { panic(http.ErrAbortHandler) })
		s.fresh(s.send(request{}), 500)
		s.keyIs(idempotency.KeyAbsent)
		s.created(s.send(request{}), "tea")
		if panics := s.panics.Load(); panics != 1 {
			s.Errorf("outer middleware recovered %d panics, want 1", panics)
		}
	})
}

// An outageStore refuses to change a claim while it is down.
type outageStore struct {
	idempotency.Store
	down *atomic.Bool
}

func (o outageStore) Renew(ctx context.Context, key string, old, claim []byte, lifetime time.Duration) (found []byte, renewed bool, err error) {
	if o.down.Load() {
		return nil, false, errBroken
	}
	return o.Store.Renew(ctx, key, old, claim, lifetime)
}

func TestKeepThatTheStoreMissesFailsAndStillKeepsTheAttempt(t *testing.T) {
	inEitherContext(t, func(s *service) {
		var down atomic.Bool
		s.config.Store = outageStore{s.store(), &down}
		s.handler = func(ctx context.Context, _ string) script.Reply {
			down.Store(true)
			defer down.Store(false)
			return textReply(503, fmt.Sprint(errors.Is(idempotency.Keep(ctx), idempotency.ErrStoreUnavailable)))
		}
		first := s.fresh(s.send(request{}), 503)
		if first.body != "true" {
			s.Error("Keep did not return ErrStoreUnavailable")
		}
		s.settles(request{}, first, "stored")
	})
}

func TestStepInDoubtAsksBeforeItRunsAgain(t *testing.T) {
	inEitherContext(t, func(s *service) {
		calls := make(chan string, 10)
		var id atomic.Value
		called := func(ctx context.Context, name string) {
			own, _ := idempotency.ID(ctx)
			if id.CompareAndSwap(nil, own); own == "" || id.Load() != own {
				name += " with another id"
			}
			calls <- name
		}
		start := time.Now().Add(-time.Second)
		s.handler = func(ctx context.Context, _ string) script.Reply {
			transfer, err := idempotency.StepOrRecover(ctx, "pay", func(ctx context.Context) (string, error) {
				called(ctx, "pay")
				return "", errBroken // the bank does not answer in time
			}, func(ctx context.Context, began time.Time) (string, bool, error) {
				if called(ctx, "ask"); began.Before(start) || began.After(time.Now()) {
					s.Errorf("the step began at %v", began)
				}
				if run := s.runs.Load(); run > 2 {
					return "transfer 1", run > 3, nil
				}
				return "", false, errBroken
			})
			if err != nil || s.runs.Load() == 4 {
				return textReply(503, "later")
			}
			return textReply(201, transfer)
		}
		for _, want := range []string{"pay", "ask", "ask, pay", "ask"} {
			s.fresh(s.send(request{}), 503)
			var got []string
			for len(calls) > 0 {
				got = append(got, <-calls)
			}
			if got := strings.Join(got, ", "); got != want {
				s.Errorf("attempt %d called %q, want %q", s.runs.Load(), got, want)
			}
		}
		if got := s.fresh(s.send(request{}), 201); got.body != "transfer 1" || len(calls) > 0 {
			s.Errorf("got %v after %d more calls, want the recovered result", got, len(calls))
		}
	})
}

func TestAnswerToAnUploadThatBrokeOffIsReleased(t *testing.T) {
	item := strings.Repeat("x", 20<<10)
	everywhere(t, func(s *service) {
		s.streams = true // otherwise fasthttp refuses it by itself
		s.handler = func(_ context.Context, got string) script.Reply {
			if got != item {
				return textReply(400, "not all of it")
			}
			return textReply(201, "made")
		}
		for _, r := range []request{
			{route: uploads, body: `{"item":"` + item + `"}`, header: withKey("json")},
			{route: uploads, body: item, media: bytesType, header: withKey("bytes")},
			{route: uploads, body: item, media: bytesType, header: withKey("chunks"), chunked: true},
		} {
			if got := s.breakOff(r, 100); got.status < 400 { // the handler's, or a strict binder's
				s.Errorf("got %v, want a failure", got)
			}
			first := s.fresh(s.send(r), 201)
			s.replayed(s.send(r), first)
		}
	})
}

func TestAnswerToAWholeUploadIsStoredWhetherOrNotItWasRead(t *testing.T) {
	everywhere(t, func(s *service) {
		s.streams = true
		s.handler = func(_ context.Context, got string) script.Reply { return textReply(400, strconv.Itoa(len(got))) }
		large := strings.Repeat("x", 20<<10)
		for i, r := range []request{
			{route: uploads, body: large, media: bytesType},
			{route: uploads, body: large, media: bytesType, chunked: true},
			{route: uploads, body: "tea", media: "image/png"}, // the handler leaves it unread
		} {
			if s.strict && r.media != bytesType {
				continue // its binder has the say
			}
			// Each has a connection of its own, since an unread body may end it.
			r.header = http.Header{keyHeader: {strconv.Itoa(i)}, "Connection": {"close"}}
			first := s.fresh(s.send(r), 400)
			if r.media == bytesType && first.body != strconv.Itoa(len(large)) {
				s.Errorf("the handler read %s bytes, want %d", first.body, len(large))
			}
			s.replayed(s.send(r), first)
		}
	})
}
