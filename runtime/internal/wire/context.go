package wire

import (
	"context"
	"time"
)

// Sleep waits for d between two tries, and reports whether ctx let it.
func Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}

// WithValuesOf returns ctx with the values of other behind its own.
func WithValuesOf(ctx, other context.Context) context.Context { return &withValues{ctx, other} }

type withValues struct {
	context.Context
	other context.Context
}

func (c *withValues) Value(key any) any {
	if own := c.Context.Value(key); own != nil {
		return own
	}
	return c.other.Value(key)
}
