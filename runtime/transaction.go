package idempotency

import (
	"context"
	"net/http"
	"time"

	"github.com/idemgen/idemgen/runtime/internal/attempt"
	"github.com/idemgen/idemgen/runtime/internal/exchange"
	"github.com/idemgen/idemgen/runtime/internal/nethttp"
	"github.com/idemgen/idemgen/runtime/internal/wire"
)

// CompleteWith is for the authors of stores that can write a record inside the
// handler's own transaction; handlers call the store's method, such as pgstore's
// CompleteTx.
//
// It renders the response that write gives, and passes its record to complete,
// which stores it within the transaction, in place of any claim. If the key has a record
// that has not expired, complete fails with [ErrClaimLost]. Renewals go on meanwhile, so
// claim need not be the one that the key holds. The response is
// stored whatever the policy's [Replay]; one over [Config.MaxResponseBytes]
// spends the key. write starts with the headers that a plain handler has set so far.
//
// A record that has expired is written over. If the commit leaves the claim behind, the
// store never shows that claim again, even after the record has expired. [Store.Lookup]
// says what the store does while the transaction is open.
//
// If the handler then sends that status and body, the guard writes no record of
// its own, so the response is replayed if and only if the transaction commits.
// After any other ending, and under [ReplayAll], it completes or releases the key
// as usual. Neither changes a committed record.
//
// On a request without a key CompleteWith does nothing. It fails on a context that
// has passed no guard, inside a job or a step, and if the request's key was not claimed in store, or in a wrapper that
// unwraps to it.
func CompleteWith(ctx context.Context, store Store, write func(http.ResponseWriter) error, complete func(key string, claim, record []byte, ttl time.Duration) error) error {
	render := func(header []wire.Field, limit int64) (exchange.Ending, error) {
		return nethttp.Render(func(w http.ResponseWriter) error {
			wire.Apply(w.Header(), header)
			return write(w)
		}, limit)
	}
	return exchange.Commit(ctx, store, render, complete)
}

// ResultWith is [CompleteWith] for the innermost job or step, whose function is
// about to return result. Programs call the store's method, such as pgstore's
// ResultTx.
//
// If the function then returns that result, it is replayed if and only if the
// transaction commits. ResultWith fails in a guarded request outside any job or
// step, and for a result that does not decode into the function's type.
func ResultWith(ctx context.Context, store Store, result any, complete func(key string, claim, record []byte, ttl time.Duration) error) error {
	return attempt.CommitResult(ctx, store, result, complete)
}
