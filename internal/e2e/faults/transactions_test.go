package faults

import (
	"context"
	"net/http"
	"strconv"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/pgstore"
)

// storeAndPool returns a store on Postgres, and a pool for handlers' transactions.
func storeAndPool(t *testing.T) (*pgstore.Store, *pgxpool.Pool) {
	db := startPostgres(t).newDatabase(t)
	return pgstore.New(db.pool(t, db.Addr)), db.pool(t, db.Addr)
}

func accept(w http.ResponseWriter) error {
	w.WriteHeader(http.StatusAccepted)
	return nil
}

func TestStepsOutlastATransactionThatRolledBack(t *testing.T) {
	t.Parallel()
	store, pool := storeAndPool(t)
	s := serve(t, idempotency.Config{Store: store})
	// The second handler does not notice that its transaction has failed.
	for _, status := range []int{http.StatusServiceUnavailable, http.StatusAccepted} {
		var steps stepLog
		r := request{key: strconv.Itoa(status)}
		s.onNextRun(steps.handler(func(w http.ResponseWriter, r *http.Request) {
			_ = pgx.BeginFunc(r.Context(), pool, func(tx pgx.Tx) error {
				if err := store.CompleteTx(r.Context(), tx, accept); err != nil {
					t.Error(err)
				}
				return errDown
			})
			w.WriteHeader(status)
		}, "charge"))
		s.post(r).wantFresh(t, status)
		wantState(t, s.guard, r.key, idempotency.KeyUnfinished, "charge")

		s.onNextRun(steps.handler(created, "charge"))
		s.post(r).wantCreated(t)
		steps.want(t, "charge")
	}
}

// Each swap changes the claim, so a transaction may have been given one that is out of date.
func TestTransactionCommitsWhileItsClaimIsRenewed(t *testing.T) {
	t.Parallel()
	store, pool := storeAndPool(t)
	s := serve(t, idempotency.Config{Store: store})
	const keys = 30
	for i := range keys {
		s.onNextRun(func(w http.ResponseWriter, r *http.Request) {
			swapping, stop := context.WithCancel(r.Context())
			var swaps sync.WaitGroup
			swaps.Go(func() {
				for swapping.Err() == nil {
					if err := idempotency.Keep(r.Context()); err != nil {
						t.Errorf("Keep returned %v", err)
						return
					}
				}
			})
			err := pgx.BeginFunc(r.Context(), pool, func(tx pgx.Tx) error { return store.CompleteTx(r.Context(), tx, accept) })
			stop()
			swaps.Wait()
			if err != nil {
				t.Errorf("the transaction failed: %v", err)
			}
			_ = accept(w)
		})
		r := request{key: strconv.Itoa(i)}
		own := s.post(r).wantFresh(t, http.StatusAccepted)
		s.post(r).wantReplayOf(t, own)
	}
	s.wantRuns(t, keys)
	s.log.Want(t)
}

// An unwrappingSpy lets the guard find the transactions of its store.
type unwrappingSpy struct{ *keySpy }

func (s unwrappingSpy) Unwrap() idempotency.Store { return s.Store }

func TestRetryDoesNotRunAStepWhoseCommitIsPending(t *testing.T) {
	t.Parallel()
	store, pool := storeAndPool(t)
	spy := &keySpy{Store: store}
	owner, other := serve(t, idempotency.Config{Store: unwrappingSpy{spy}}), serve(t, idempotency.Config{Store: store})
	started, resume := owner.holdNextRun(t, answers(http.StatusServiceUnavailable))
	first := owner.start(t.Context(), request{})

	var steps stepLog
	other.onNextRun(steps.handler(created, "charge", "book"))
	_, err := idempotency.Step(receive(t, started), "charge", func(ctx context.Context) (string, error) {
		return "charge", pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			must(t, store.ResultTx(ctx, tx, "charge"))
			spy.slot(t).endLease()
			other.post(request{}).wantRefusal(t, inFlight)
			return nil
		})
	})
	must(t, err)

	own := other.post(request{}).wantCreated(t)
	steps.want(t, "book")
	resume()
	receive(t, first)
	owner.post(request{}).wantReplayOf(t, own)
}
