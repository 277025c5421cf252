package storage

import (
	"context"
	"sync/atomic"
	"time"
)

const (
	// unitBytes is how much of a record costs a store about as much as a call does. A larger
	// one is large.
	unitBytes = 16 << 10

	// maxWaitingBytes is how much of records may wait, at the gate or in the backlog, for a
	// shard that takes new work.
	maxWaitingBytes = 512 << 20
)

// A sharder is a backend with the optional method Shard.
type sharder interface{ Shard(key string) string }

// A shard is one server of the store. Large records have a gate of their own, so that
// they are bounded in bytes, and a crowd of them holds up no small call. So have scans, whose
// time says nothing of the server's distance.
type shard struct {
	small, large, scans gate
	abandoned           atomic.Int32 // calls that their callers have left

	endingBytes, undoingBytes atomic.Int64 // in the backlogs
}

func (s *Store) shardOf(key string) *shard {
	var name string
	if s.sharder != nil {
		name = s.sharder.Shard(key)
	}
	known, ok := s.shards.Load(name)
	if !ok {
		slack := min(s.Timeout, s.Lease/3*2) / 16
		newGate := func(slack time.Duration) gate { return gate{timeout: s.Timeout, lease: s.Lease, slack: slack} }
		known, _ = s.shards.LoadOrStore(name, &shard{small: newGate(slack), large: newGate(slack / 2), scans: newGate(slack)})
	}
	return known.(*shard)
}

// admit runs c when its shard's gate lets it.
func (s *Store) admit(ctx context.Context, class Class, c command) result {
	shard := s.shardOf(c.key)
	g := &shard.small
	switch {
	case c.verb == verbScan:
		g = &shard.scans
	case c.verb == verbComplete && len(c.value) > unitBytes:
		g = &shard.large
	case class == Fresh:
		if weight, age := shard.large.backlog(); int64(weight)*unitBytes+shard.endingBytes.Load() > maxWaitingBytes || age > s.Lease/3 {
			return result{err: ErrOverloaded}
		}
	}
	t, err := g.enter(ctx, class, 1+len(c.value)/unitBytes)
	if err != nil {
		return result{err: err}
	}
	deadline := t.started.Add(s.Timeout)
	if class == Fresh {
		deadline = t.arrived.Add(s.Timeout)
	}
	r, end := s.bound(ctx, shard, c, deadline), answered
	if r.err != nil {
		if end = failed; time.Until(deadline) <= s.Timeout/8 { // a backend may give up a little early
			end = timedOut
		}
	}
	g.leave(t, end)
	return r
}
