package idempotency

import (
	"context"
	"net/http"
	"time"

	"github.com/idemgen/idemgen/runtime/internal/client"
)

// Retry says how a client retries a call to a guarded operation. The zero value
// keeps trying for about 40 seconds, and outlasts the default lease of a server
// that died holding the key.
//
// A call is retried after a network error, a response that breaks off, a 502,
// 503 or 504 that is not a replay, and the guard's 409 for a key in flight. It
// is not retried if its body cannot be sent again, or once the wait would pass
// its context's deadline or the operation's ttl. A call whose key belongs in its
// body is retried only if the body has one, and one whose key has several parts only
// if it has them all.
type Retry struct {
	// MaxAttempts counts the first attempt too, so 1 sends a key and never
	// retries. The default is 12.
	MaxAttempts int

	// FirstDelay is the backoff after the first attempt, which doubles after
	// each further one. The wait is a random time from half the backoff to all
	// of it, on top of any Retry-After. The default is 100 milliseconds.
	FirstDelay time.Duration

	// MaxDelay is the largest backoff. The default is 10 seconds.
	MaxDelay time.Duration
}

// A Doer sends a request, as [*http.Client] does.
type Doer interface {
	Do(*http.Request) (*http.Response, error)
}

// WithKey returns a context whose calls to guarded operations carry key, unless
// the request already has one. A key that the caller has stored, or derives from
// its own data, makes a call safe to repeat after an error or a restart.
//
// The key belongs to the first call that carries it. A later one with another
// method or path fails, and nothing is sent. Any other is a retry to the server:
// it gets the first one's response if it is the same request, and a 422 if it is
// not. An empty key undoes an outer WithKey.
//
// The client never edits a body. Where the key belongs there, a call with this
// context fails if its body has none. Nor does it fill in a key of several parts: a
// call with this context fails if it lacks one.
func WithKey(ctx context.Context, key string) context.Context {
	return client.WithKey(ctx, key)
}

// Wrap returns a Doer that gives each call to a guarded operation a key and
// retries it through next, and passes every other call to next as it is.
// NewIdempotentClient, in generated code, calls it.
//
// server is the URL that the operations' paths start from. Of each policy,
// Operation, TTL, ReplayHeader and the key's place count. unguarded names the
// API's other operations, such as "POST /pets/search", lest they be taken for a
// guarded "POST /pets/{id}". Under [WithKey], a call that has the method of a guarded
// operation and a path in neither list fails, since it would lose its key.
func (r Retry) Wrap(next Doer, server string, guarded []Policy, unguarded []string) (Doer, error) {
	policies := make([]client.Policy, len(guarded))
	for i, p := range guarded {
		p = p.withDefaults()
		place, err := p.place()
		if err != nil {
			return nil, err
		}
		policies[i] = client.Policy{Operation: p.Operation, TTL: p.TTL, ReplayHeader: p.ReplayHeader, Header: place.Header, Query: place.Query, Body: place.Body}
		for _, part := range place.Parts {
			policies[i].Parts = append(policies[i].Parts, client.Part{Header: part.Header, Query: part.Query, Body: part.Body})
		}
	}
	return client.New(client.Schedule(r), next, server, policies, unguarded)
}
