package storage

import (
	"context"
	"time"

	"github.com/idemgen/idemgen/runtime/internal/wire"
)

// deadlineSteps is how many shared deadlines there are in one timeout.
const deadlineSteps = 256

// A sharedDeadline is one timer for the calls that start at about the same time. A timer
// for each would cost a call to Redis more than its command does.
type sharedDeadline struct {
	ctx    context.Context
	cancel context.CancelFunc
	at     time.Time
}

// sharing returns a context with the values of ctx that ends by at, and at most a step
// earlier. It returns nil if ctx can end by itself, or if later calls have moved the deadline on.
func (s *Store) sharing(ctx context.Context, at time.Time) context.Context {
	latest := s.deadline.Load()
	switch {
	case ctx.Done() != nil, latest != nil && latest.at.After(at):
		return nil
	case latest != nil && at.Sub(latest.at) <= s.Timeout/deadlineSteps:
		return wire.WithValuesOf(latest.ctx, ctx)
	}
	next := &sharedDeadline{at: at}
	next.ctx, next.cancel = context.WithDeadline(context.WithValue(context.Background(), callerKey{}, s), at)
	if !s.deadline.CompareAndSwap(latest, next) {
		next.cancel()
		return nil
	}
	return wire.WithValuesOf(next.ctx, ctx)
}
