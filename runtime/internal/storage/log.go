package storage

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

// A Log writes the lines of one guard, few enough that a fault which strikes every
// request does not flood it.
type Log struct {
	logger *slog.Logger
	outage atomic.Bool // the store has taken no write since it last failed

	mu          sync.Mutex
	lastFailure time.Time
	lastLine    map[string]time.Time
}

// NewLog returns a log that writes to logger.
func NewLog(logger *slog.Logger) *Log {
	return &Log{logger: logger, lastLine: map[string]time.Time{}}
}

// storeFailed logs the start of an outage. Failures less than a second apart
// are one outage even with successes between them, as when one shard is down.
func (l *Log) storeFailed(err error) {
	l.mu.Lock()
	starts := !l.outage.Swap(true) && time.Since(l.lastFailure) >= time.Second
	l.lastFailure = time.Now()
	l.mu.Unlock()
	if starts {
		l.logger.Error("idempotency: the store is failing; until it recovers, requests with a key get 503 or, under onStoreFailure: proceed, run unguarded", "error", err)
	}
}

// storeWrote ends an outage. Only a write does, since a full store still reads.
func (l *Log) storeWrote() {
	if l.outage.Load() {
		l.outage.Store(false)
	}
}

// Seldom logs message, unless it did within the last minute.
func (l *Log) Seldom(message, operation string, err error) {
	if l.due(message) {
		l.logger.Error("idempotency: "+message, "operation", operation, "error", err)
	}
}

func (l *Log) due(message string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	due := time.Since(l.lastLine[message]) >= time.Minute
	if due {
		l.lastLine[message] = time.Now()
	}
	return due
}

// Notice lets a backend warn through the guard whose call has ctx, at most once a minute
// for one message. For any other context it does nothing.
func Notice(ctx context.Context, message string, cause error) {
	if s := caller(ctx); s != nil && s.Log.due(message) {
		s.Log.logger.Warn("idempotency: "+message, "error", cause)
	}
}

// ClaimLost logs a second run, by the id that both handlers saw.
func (l *Log) ClaimLost(operation, id string) {
	l.logger.Warn("idempotency: another attempt took over a key whose claim had lapsed, so the handler may have run twice",
		"operation", operation, "id", id)
}

// unfit logs that the store failed its own check.
func (l *Log) unfit(err error) {
	l.logger.Error("idempotency: the store failed its check, so retries may run twice", "error", err)
}
