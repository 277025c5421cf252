package redisstore

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// A batch goes without waiting for the one before it once it has this many calls
// or bytes, or has waited for [lane.gap]. So a distant server or a stalled connection
// does not hold it up.
const (
	fullBatchCalls = 32
	fullBatchBytes = 256 << 10
	minGap         = time.Millisecond
	maxGap         = 25 * time.Millisecond
)

// A call is one caller's commands on one key. From [lane.add] until its end it
// belongs to a lane, even if its caller has given up.
type call struct {
	ctx      context.Context
	key      string
	size     int
	commands []redis.Cmder
	node     *redis.Client  // the key's master, in a Cluster
	room     [1]redis.Cmder // saves most calls an allocation
	watched  bool           // its caller needs view
	view     view
	done     chan struct{} // has room for the end
	err      error         // nil leaves each command its own result
}

// end hands c back to its caller, after which a lane must not touch it.
func (c *call) end(err error) {
	c.err = err
	c.done <- struct{}{}
}

// A lane gathers the calls for one server into batches. A call goes at once if
// no batch is out, and those that arrive meanwhile share the next one. That saves
// system calls on both sides, which are most of a command's cost.
//
// An idle lane has no goroutine.
type lane struct {
	send  func([]*call) // ends each call, or hands it on
	limit int           // of batches that are out

	mu      sync.Mutex
	out     int
	sent    int // the calls in those batches
	waiting []*call
	bytes   int
	timer   *time.Timer   // ends the wait of those
	took    time.Duration // the last batch
}

// add has c sent by another goroutine.
func (l *lane) add(c *call) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.out >= l.limit && len(l.waiting) == cap(l.waiting) {
		// Batches may be stuck for good, so callers that are gone must not pile up.
		l.waiting = slices.DeleteFunc(l.waiting, func(c *call) bool { return c.ctx.Err() != nil })
	}
	l.waiting, l.bytes = append(l.waiting, c), l.bytes+c.size
	switch {
	case l.out == 0, len(l.waiting) >= fullBatchCalls, l.bytes >= fullBatchBytes:
		l.dispatch()
	case l.timer == nil:
		l.timer = time.AfterFunc(l.gap(), func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.dispatch()
		})
	}
}

// gap returns the time between batches that spreads half of the limit over a round trip.
// Sent any closer, they would all be out at once, and later calls would wait for their return.
func (l *lane) gap() time.Duration {
	return min(max(2*l.took/time.Duration(l.limit), minGap), maxGap)
}

// enter reports whether the lane was idle. If so, the caller's own commands count
// as a batch that is out until it calls leave.
func (l *lane) enter() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.out > 0 {
		return false
	}
	l.out++
	return true
}

func (l *lane) leave() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.out--
	l.dispatch()
}

// dispatch starts the waiting calls on their way, if the limit allows.
func (l *lane) dispatch() {
	if batch := l.take(); batch != nil {
		go l.run(batch)
	}
}

func (l *lane) take() (batch []*call) {
	if len(l.waiting) == 0 || l.out >= l.limit {
		return nil
	}
	if l.timer != nil {
		l.timer.Stop()
		l.timer = nil
	}
	// Connections share the link alike, so a batch of more than its part would be the last to
	// arrive by far. Calls are left over only at the limit, where each batch that ends takes more.
	if part := max((l.sent+len(l.waiting))/l.limit, fullBatchCalls); len(l.waiting) > part && l.out == l.limit-1 {
		batch, l.waiting = l.waiting[:part:part], l.waiting[part:]
	} else {
		batch, l.waiting, l.bytes = l.waiting, nil, 0
	}
	l.out, l.sent = l.out+1, l.sent+len(batch)
	return batch
}

// run sends batch, and then those that have gathered behind it.
func (l *lane) run(batch []*call) {
	for batch != nil {
		taken := len(batch)
		// A write whose caller has given up could undo what it did next.
		batch = slices.DeleteFunc(batch, func(c *call) bool { return c.ctx.Err() != nil })
		start := time.Now()
		if len(batch) > 0 {
			l.send(batch)
		}
		took := time.Since(start)
		if len(batch) > 1 {
			runtime.Gosched() // The callers that just got answers can join the next batch.
		}
		l.mu.Lock()
		l.out, l.sent, l.took = l.out-1, l.sent-taken, took
		batch = l.take()
		l.mu.Unlock()
	}
}

// batchContext returns the context for sending calls together. A call that goes
// alone keeps its own, and with it its trace. Otherwise no caller may end the
// commands of the others, so the deadline is the last of theirs.
func batchContext(calls []*call) (context.Context, context.CancelFunc) {
	if len(calls) == 1 {
		return calls[0].ctx, func() {}
	}
	var last time.Time
	for _, c := range calls {
		deadline, ok := c.ctx.Deadline()
		if !ok {
			return context.Background(), func() {}
		}
		if deadline.After(last) {
			last = deadline
		}
	}
	return context.WithDeadline(context.Background(), last)
}
