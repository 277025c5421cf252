package sqlstore

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/idemgen/idemgen/runtime/internal/storage"
)

const (
	maxBatch      = 64
	maxBatchBytes = 256 << 10 // unless it is one call's

	// rowWriters is how many batches are on their way to a database that locks rows. With
	// two, one that waits for a row does not hold up the rest.
	rowWriters = 2

	// batchTimeout ends a batch whose connection has gone silent.
	batchTimeout = 5 * time.Second

	// maxPoll is the longest pause between two tries for SQLite's write lock.
	maxPoll = 4 * time.Millisecond
)

// A queue holds the writes that wait for a transaction. Those that wait together share one.
type queue struct {
	mu      sync.Mutex
	calls   []*call
	writers int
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
	q, waiting := &s.queue, &call{command: c, ctx: ctx, reply: make(chan reply, 1)}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.calls = append(q.calls, waiting)
	if q.writers == 0 || q.writers < rowWriters && !s.dialect.oneWriter {
		q.writers++
		go s.writeBatches()
	}
	return waiting.reply
}

// writeBatches runs until the queue is empty.
func (s *Store) writeBatches() {
	var pause time.Duration
	for s.queue.goesOn(s.dialect.oneWriter) {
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
	}
}

// goesOn reports whether a call is waiting. If not, the writer that asks must end.
func (q *queue) goesOn(extend bool) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.prune(extend); len(q.calls) == 0 {
		q.writers--
	}
	return len(q.calls) > 0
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

// prune drops the calls whose callers have left. With extend, an owner's first renewal stays,
// to lengthen the claim that it would have replaced. See [grace].
func (q *queue) prune(extend bool) {
	extended := map[string]bool{}
	q.calls = slices.DeleteFunc(q.calls, func(c *call) bool {
		switch {
		case c.ctx.Err() == nil:
			return false
		case !extend || c.verb != verbRenew && c.verb != verbExtend || extended[c.key]:
			return true
		case c.verb == verbRenew && !storage.Renews(c.ctx, c.key, c.old, c.value): // A takeover must leave no trace.
			return true
		}
		// Its caller may yet be listening, and must not take the extension for its renewal.
		c.verb, c.reply, extended[c.key] = verbExtend, make(chan reply, 1), true
		return false
	})
}
