package storage

import "context"

// A Peek asks a backend to look at a second key in the round trip of a claim. A backend
// is free to ignore it.
type Peek struct {
	Key string

	// Absent is set by a Claim that has taken its key, and after that seen Key absent.
	Absent bool
}

type peekKey struct{}

// WithPeek returns the context for a claim that carries p to backend. One that is not
// punctual gets none, since it may pass the call to several stores, or outlive it.
func WithPeek(ctx context.Context, backend Backend, p *Peek) context.Context {
	if !IsPunctual(backend) {
		return ctx
	}
	return context.WithValue(ctx, peekKey{}, p)
}

// PeekOf gives a backend the peek of the call that has ctx, or else one with no key.
func PeekOf(ctx context.Context) *Peek {
	if p, ok := ctx.Value(peekKey{}).(*Peek); ok {
		return p
	}
	return new(Peek)
}
