package pgstore

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	// maxBatchCalls keeps a batch, at two locks a call, within a connection's share
	// of the server's lock table: max_locks_per_transaction is 64 by default.
	maxBatchCalls = 32
	maxBatchBytes = 256 << 10

	// maxLinger is how long a call waits for others while a connection is free.
	maxLinger = time.Millisecond

	// grace is how long a batch goes on after its last caller has given up. To end
	// it costs the connection, and a busy server has no time for new ones.
	grace = 3 * time.Second
)

var errTooLate = fmt.Errorf("too little time was left after waiting for a connection: %w", context.DeadlineExceeded)

// A sender sends calls in batches, one on each connection of its pool. A call
// goes at once while fewer are on their way than there are connections, and otherwise
// with the others that wait.
//
// Only the sender's goroutines touch the pool, so a caller returns when its
// context ends, whatever the pool's dialer, hooks and tracer do.
type sender struct {
	db        *database
	roundTrip atomic.Int64 // the recent time of a trip, in nanoseconds

	mu      sync.Mutex
	idle    int           // how many more goroutines may send
	flying  int           // how many calls are in batches
	linger  time.Duration // maxLinger, but for tests
	waking  bool          // a timer will dispatch
	waiting []*call
	// orphans counts, by key, the calls that are still in a batch though their
	// callers have given up.
	orphans map[string]int
}

// A call is one try of a command.
type call struct {
	command
	ctx     context.Context
	alone   bool // it shares its batch with no other
	queued  time.Time
	replies chan reply // has room for the one reply

	// Guarded by sender.mu.
	batch    *batch // nil while it waits
	orphaned bool
}

type reply struct {
	answer
	err    error
	shared bool // another call of the batch may have caused err
	broken bool // the connection broke
}

type batch struct {
	calls   []*call
	ctx     context.Context
	cancel  context.CancelFunc
	callers int // how many still wait for it; guarded by sender.mu
}

func newSender(db *database) *sender {
	return &sender{db: db, idle: db.connections, linger: maxLinger, orphans: map[string]int{}}
}

// send tries a command once.
func (s *sender) send(ctx context.Context, cmd command, alone bool) reply {
	if err := ctx.Err(); err != nil {
		return reply{err: err}
	}
	c := &call{command: cmd, ctx: ctx, alone: alone, queued: time.Now(), replies: make(chan reply, 1)}
	s.mu.Lock()
	s.waiting = append(s.waiting, c)
	s.dispatch()
	s.mu.Unlock()
	select {
	case r := <-c.replies:
		return r
	case <-ctx.Done():
		return s.giveUp(c)
	}
}

func (s *sender) giveUp(c *call) reply {
	s.mu.Lock()
	defer s.mu.Unlock()
	b := c.batch
	if b == nil {
		s.waiting = slices.DeleteFunc(s.waiting, func(other *call) bool { return other == c })
		return reply{err: fmt.Errorf("waiting for a connection: %w", c.ctx.Err())}
	}
	if len(c.replies) > 0 {
		return <-c.replies
	}
	c.orphaned = true
	s.orphans[c.key]++
	if b.callers--; b.callers == 0 {
		time.AfterFunc(grace, b.cancel)
	}
	return reply{err: fmt.Errorf("waiting for the database: %w", c.ctx.Err())}
}

// dispatch starts a goroutine for each batch that can go now.
func (s *sender) dispatch() {
	for ; s.idle > 0; s.idle-- {
		b := s.take()
		if b == nil {
			return
		}
		go func() {
			for b != nil {
				b = s.finish(b, s.fly(b))
			}
		}()
	}
}

// lingers reports whether the calls that wait are to wait for more, and sees to it that
// they go in time. A batch costs the server several times what one more call in it does,
// so a crowd must not spread thinly over every free connection.
func (s *sender) lingers() bool {
	if s.flying < s.db.connections || len(s.waiting) == 0 || len(s.waiting) >= maxBatchCalls {
		return false
	}
	left := s.linger - time.Since(s.waiting[0].queued)
	if left > 0 && !s.waking {
		s.waking = true
		time.AfterFunc(left, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.waking = false
			s.dispatch()
		})
	}
	return left > 0
}

// take makes a batch of the calls that have waited longest, or returns nil.
func (s *sender) take() *batch {
	if s.lingers() {
		return nil
	}
	var calls []*call
	size, full := 0, false
	s.waiting = slices.DeleteFunc(s.waiting, func(c *call) bool {
		// A release that overtook the claim that it is to undo would leave the key held.
		if full || c.verb.removes && s.orphans[c.key] > 0 {
			return false
		}
		bytes := len(c.claim) + len(c.next)
		if calls != nil && (c.alone || size+bytes > maxBatchBytes) {
			return false
		}
		calls, size = append(calls, c), size+bytes
		full = c.alone || len(calls) == maxBatchCalls
		return true
	})
	if calls == nil {
		return nil
	}
	// A batch of several calls belongs to none of their traces.
	values := context.Background()
	if len(calls) == 1 {
		values = context.WithoutCancel(calls[0].ctx)
	}
	s.flying += len(calls)
	b := &batch{calls: calls, callers: len(calls)}
	b.ctx, b.cancel = context.WithCancel(values)
	for _, c := range calls {
		c.batch = b
	}
	return b
}

// finish hands out a batch's replies, and returns its goroutine's next batch, if any.
func (s *sender) finish(b *batch, replies []reply) (next *batch) {
	b.cancel()
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, c := range b.calls {
		c.replies <- replies[i]
		if c.orphaned {
			if s.orphans[c.key]--; s.orphans[c.key] == 0 {
				delete(s.orphans, c.key)
			}
		}
	}
	s.flying -= len(b.calls)
	if next = s.take(); next == nil {
		s.idle++
	}
	s.dispatch()
	return next
}

// fly sends a batch, and returns a reply for each of its calls.
func (s *sender) fly(b *batch) []reply {
	replies := make([]reply, len(b.calls))
	var (
		answers []answer
		sent    int
	)
	broken, err := s.db.use(b.ctx, func(conn *pgx.Conn) error {
		start := time.Now()
		commands := make([]command, 0, len(b.calls))
		for i, c := range b.calls {
			if replies[i].err = s.whyNotStart(c, start); replies[i].err == nil {
				commands = append(commands, c.command)
			}
		}
		if sent = len(commands); sent == 0 {
			return nil
		}
		t, collect, err := planTrip(conn.TypeMap(), commands)
		if err == nil {
			t.claims = slices.ContainsFunc(commands, func(c command) bool { return c.verb == verbClaim })
			t.changes = slices.ContainsFunc(commands, func(c command) bool { return c.verb != verbLookup && c.verb != verbReplay })
			err = s.db.run(b.ctx, conn, t)
		}
		if err == nil {
			answers = collect()
			s.roundTrip.Store((3*s.roundTrip.Load() + int64(time.Since(start))) / 4)
		}
		return err
	})
	for i := range replies {
		switch r := &replies[i]; {
		case r.err != nil: // It was not started.
		case err != nil:
			*r = reply{err: err, shared: sent > 1, broken: broken}
		default:
			r.answer, answers = answers[0], answers[1:]
		}
	}
	return replies
}

// whyNotStart returns an error if c's caller is gone, or if c is a claim that
// would land after that, only to need a release. A claim that has hardly waited
// always starts, so that one slow trip does not refuse all later ones.
func (s *sender) whyNotStart(c *call, now time.Time) error {
	deadline, ok := c.ctx.Deadline()
	if ok && c.verb == verbClaim && deadline.Sub(now) < min(time.Duration(s.roundTrip.Load()), now.Sub(c.queued)) {
		return errTooLate
	}
	return c.ctx.Err()
}
