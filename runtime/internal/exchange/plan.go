package exchange

import (
	"context"
	"slices"
	"time"

	"github.com/idemgen/idemgen/runtime/internal/attempt"
	"github.com/idemgen/idemgen/runtime/internal/body"
	"github.com/idemgen/idemgen/runtime/internal/fingerprint"
	"github.com/idemgen/idemgen/runtime/internal/wire"
)

// A Plan is a guard's configuration and an operation's policy, compiled. It
// never changes.
type Plan struct {
	attempt.Terms
	Rules fingerprint.Rules
	Key   Place

	Scope        string // the operation's part in a store key
	Required     bool
	NoBody       bool // the operation takes none
	Replay       Replay
	ReplayHeader string
	MaxRequest   int64
	DocsURL      string

	ErrorBody func(Problem) any // or nil
	Observe   func(context.Context, wire.Outcome)
}

// A Place is where requests have their key. One of its fields is set.
type Place struct {
	Header string // canonical
	Query  string
	Body   body.Pointer
	Parts  []Place // two or more, which have none of their own
}

func (p *Place) inBody() bool {
	return p.Body != nil || slices.ContainsFunc(p.Parts, func(part Place) bool { return part.Body != nil })
}

// ReadsBody reports whether the guard needs the body of a request with a key.
func (p *Plan) ReadsBody() bool { return p.Rules.Mode != fingerprint.None || p.Key.inBody() }

// Lease returns the guard's lease.
func (p *Plan) Lease() time.Duration { return p.Store.Lease }
