package idempotency

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/idemgen/idemgen/runtime/internal/attempt"
	"github.com/idemgen/idemgen/runtime/internal/nethttp"
	"github.com/idemgen/idemgen/runtime/internal/record"
	"github.com/idemgen/idemgen/runtime/internal/storage"
)

// A Guard enforces idempotency for the operations and jobs of one service. It is
// safe for concurrent use.
type Guard struct {
	config Config
	keeper *attempt.Keeper
	spaces sync.Map    // has the keySpace of each operation
	unused *time.Timer // warns of a forgotten wrapper, which nothing else would show
}

// New returns a guard, or an error that names each invalid field of config.
//
// It does not contact the store. If the store has a Check method, the guard calls
// it once in the background, within about a second, and logs a failure.
func New(config Config) (*Guard, error) {
	if err := config.validate(); err != nil {
		return nil, err
	}
	config = config.withDefaults()
	g := &Guard{}
	logger := config.Logger.With("prefix", config.Prefix)
	_, instant := config.Store.(*MemoryStore)
	g.config, g.keeper = config, &attempt.Keeper{
		Store: storage.New(storage.Options{
			Layers: layers(config.Store), Instant: instant, Prefix: config.Prefix,
			Timeout: config.StoreTimeout, Lease: config.Lease, MaxBody: config.MaxResponseBytes, Log: storage.NewLog(logger),
			Codec: record.NewCodec(config.EncryptionKey, config.DecryptionKeys),
		}),
		Wait:      config.Wait,
		Quota:     attempt.NewQuota(config.MaxSubjectBytes),
		MaxRun:    config.MaxRun,
		MaxResult: config.MaxResponseBytes,
	}
	g.unused = time.AfterFunc(10*time.Second, func() {
		logger.Warn("idempotency: the guard protects no operation; pass it to WithIdempotency, NewIdempotentStrictHandler or NewIdempotentRoutes, or use Guard.Middleware or Do")
	})
	return g, nil
}

// layers returns store, and each store that it wraps.
func layers(store Store) []storage.Backend {
	if wrapper, ok := store.(interface{ Unwrap() Store }); ok && wrapper.Unwrap() != nil {
		return append([]storage.Backend{store}, layers(wrapper.Unwrap())...)
	}
	return []storage.Backend{store}
}

// Check proves that the store answers and takes writes, and calls the store's own
// Check method if it has one. It suits start-up and a readiness probe.
func (g *Guard) Check(ctx context.Context) error {
	if err := g.keeper.Store.Check(ctx); err != nil {
		return fmt.Errorf("idempotency: check: %w", err)
	}
	return nil
}

// Close ends the guard's background work. Each record that the store could not
// take gets a last attempt. The error counts those that are lost, and the
// attempts that are still running, which have no record yet.
//
// Call it after the server has shut down and before closing the store's client,
// which Close leaves open.
func (g *Guard) Close() error {
	g.unused.Stop()
	lost := g.keeper.Store.Close()
	held := g.keeper.Held()
	switch {
	case held > 0:
		return fmt.Errorf("idempotency: closed before the store took %d of its records, %d of them because their handlers still hold claims; retries of those requests can run again", lost+held, held)
	case lost > 0:
		return fmt.Errorf("idempotency: closed before the store took %d of its records; retries of those requests can run again", lost)
	}
	return nil
}

// Middleware returns the guard as net/http middleware, for routes outside any
// document. Put it inside authentication. Requests with a safe method, such as
// GET, pass through.
//
// subject names the caller, whose keys are kept apart from everyone else's. It
// runs only for a request that has a key. If it returns "", the answer is 401.
//
// Middleware panics if the guard or subject is nil, if policy is invalid, or if
// policy has ErrorSchema and the guard no [Config.ErrorBody].
func (g *Guard) Middleware(policy Policy, subject func(*http.Request) string) func(http.Handler) http.Handler {
	plan := g.plan(policy)
	if subject == nil {
		panic("idempotency: subject is nil; pass a function that returns the caller's id, or idempotency.Anonymous if the API has no callers")
	}
	return func(next http.Handler) http.Handler {
		return &nethttp.Handler{Plan: plan, Subject: subject, Next: next}
	}
}
