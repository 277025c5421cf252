package idempotency

import (
	"context"

	"github.com/idemgen/idemgen/runtime/internal/attempt"
)

// ID returns a stable identifier of the innermost request, job or step, as 32
// hexadecimal digits. A handler uses it as the key of its own downstream calls. For a
// request without a key, ok is false, and the identifier is random: one for the request,
// and one for each step. It is empty only for a context that has passed no guard.
//
// A request's comes from its prefix, subject, scope and key. If an attempt takes it and
// then fails, the key stays bound to that request, so no other has the same ID within
// the ttl. A step's comes from its name and the request's fingerprint too.
func ID(ctx context.Context) (id string, ok bool) { return attempt.ID(ctx) }

// Key returns the key of the innermost request or job, for a handler that records it, so
// that support can find the key later. For a request without a key, ok is false. A key of
// several parts comes as [JoinKey] gives it.
func Key(ctx context.Context) (key string, ok bool) { return attempt.Key(ctx) }

// Keep lets no other attempt follow the running one of the innermost request, job or
// step. From the moment that it returns nil, a failure is stored as under [ReplayAll],
// and a crash spends the key. In a step it marks that step alone: if that leaves no result,
// [StepOrRecover] still asks, and otherwise the step returns [ErrSpent].
//
// Call it just before an effect that must happen at most once, and do not make that
// effect if it fails. It does nothing on a request without a key, and fails on a context
// that has passed no guard.
//
// Keep takes one call to the store. If that fails, the attempt still counts as kept unless
// its process dies. On a request that runs unguarded because the store has failed, Keep
// returns [ErrStoreUnavailable].
func Keep(ctx context.Context) error { return attempt.Keep(ctx) }

// Unguarded marks a context that passes no guard on purpose, as in a unit test, or in code
// that a guarded handler shares with a command. It is then like a request without a key.
// [Step], [Keep] and a store's transactions fail on any other context that has passed no
// guard, since a lost context or an unwrapped server would let them run twice.
//
// A context that has passed a guard is returned as it is.
func Unguarded(ctx context.Context) context.Context { return attempt.Unguarded(ctx) }
