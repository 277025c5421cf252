package sqlstore

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

const (
	maxBatch      = 64
	maxBatchBytes = 256 << 10 // unless it is one call's

	// One batch at a time is the cheapest. But a call that has waited for stallTime may be
	// behind a silent connection, so a database that locks rows then gets up to rowWriters.
	stallTime  = 50 * time.Millisecond
	rowWriters = 3

	// batchTimeout ends a batch whose connection has gone silent.
	batchTimeout = 5 * time.Second
)

// A queue holds the writes that wait for a transaction. Those that wait together share one.
type queue struct {
	mu      sync.Mutex
	calls   []*call
	writers int
	share   share // is the only writer's, on SQLite
}

type call struct {
	command
	ctx   context.Context
	reply chan reply
}

type reply struct {
	answer
	err error // of the whole batch
}

// enqueue has c carried out in a batch, unless ctx ends first.
func (s *Store) enqueue(ctx context.Context, c command) <-chan reply {
	c.abandoned = ctx.Done()
	q, replies := &s.queue, make(chan reply, 1)
	q.mu.Lock()
	q.calls = append(q.calls, &call{command: c, ctx: ctx, reply: replies})
	q.mu.Unlock()
	s.addWriter(1)
	return replies
}

// addWriter starts a writer for the calls that wait, unless there are so many already.
func (s *Store) addWriter(most int) {
	q := &s.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.calls) > 0 && q.writers < most {
		q.writers++
		go s.writeBatches(q.writers > 1)
	}
}

// writeBatches runs until the queue is empty. An extra writer ends after a batch that was prompt.
func (s *Store) writeBatches(extra bool) {
	var pause time.Duration
	for prompt := false; s.queue.goesOn(s.dialect.oneWriter, extra && prompt); {
		start := time.Now()
		var batch []*call
		began := false
		ctx, cancel := context.WithTimeout(context.Background(), batchTimeout)
		answers, err := s.transact(ctx, false, func() (commands []command) {
			began, batch = true, s.queue.take(s.dialect.oneWriter)
			for _, c := range batch {
				commands = append(commands, c.command)
			}
			return commands
		})
		cancel()
		prompt = time.Since(start) < stallTime
		switch {
		case began:
		case s.dialect.busy(err) || errors.Is(err, context.DeadlineExceeded):
			pause = min(2*pause+maxPoll/16, maxPoll)
			time.Sleep(pause)
			continue
		default:
			batch = s.queue.take(s.dialect.oneWriter)
		}
		pause = 0
		for i, c := range batch {
			if err != nil {
				c.reply <- reply{err: err}
			} else {
				c.reply <- reply{answer: answers[i]}
			}
		}
		if s.dialect.oneWriter {
			s.queue.leaveLock(start, batch)
		}
	}
}

// leaveLock gives others their turn after a batch that began at start.
func (q *queue) leaveLock(start time.Time, batch []*call) {
	pause := q.share.pause(start, time.Now())
	if slices.ContainsFunc(batch, func(c *call) bool { return c.verb == verbPause }) {
		pause = gracePause
	}
	time.Sleep(pause)
}

// goesOn reports whether a call is waiting for the writer that asks. If not, that must end. One
// that may leave does so, unless it is the last.
func (q *queue) goesOn(extend, mayLeave bool) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.prune(extend); len(q.calls) == 0 || mayLeave && q.writers > 1 {
		q.writers--
		return false
	}
	return true
}

// take removes the next batch.
func (q *queue) take(extend bool) []*call {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.prune(extend)
	n, size := 0, 0
	for ; n < min(len(q.calls), maxBatch); n++ {
		if size += max(len(q.calls[n].value), len(q.calls[n].old)); n > 0 && size > maxBatchBytes {
			break
		}
	}
	batch := slices.Clone(q.calls[:n])
	q.calls = slices.Delete(q.calls, 0, n)
	return batch
}

// prune drops the calls whose callers have left. With extend, a running attempt's latest
// renewal stays, to lengthen its lease. A takeover must leave no trace. See [grace].
func (q *queue) prune(extend bool) {
	extensions := map[string]*call{}
	q.calls = slices.DeleteFunc(q.calls, func(c *call) bool {
		switch {
		case c.ctx.Err() == nil:
			return false
		case !extend || c.own == nil:
			return true
		}
		// Its caller may yet be listening, and must not take the extension for its renewal.
		c.verb, c.reply = verbExtend, make(chan reply, 1)
		if first := extensions[c.key]; first != nil {
			first.command = c.command
			return true
		}
		extensions[c.key] = c
		return false
	})
}
