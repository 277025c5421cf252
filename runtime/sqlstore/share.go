package sqlstore

import "time"

const (
	// maxPoll is the longest pause between two tries for SQLite's write lock.
	maxPoll = 4 * time.Millisecond

	// For each heldPerFree that a store has the lock, it leaves it free for one.
	heldPerFree = 8
)

// A share keeps a busy store from having SQLite's write lock to itself. That lock has no
// queue: another process, or a handler, gets it only by a try while it is free.
type share struct {
	owed  time.Duration
	freed time.Time
}

// pause notes a transaction, and returns how long to wait before the next. A store that
// leaves enough gaps by itself never waits, and no wait is too short for another's try.
func (s *share) pause(began, ended time.Time) time.Duration {
	s.owed = min(max(s.owed-began.Sub(s.freed), 0)+ended.Sub(began)/heldPerFree, gracePause)
	if s.freed = ended; s.owed < 2*maxPoll {
		return 0
	}
	return s.owed
}
