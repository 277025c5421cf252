// Package testguard builds guards for tests, and collects what they log.
package testguard

import (
	"slices"
	"strings"
	"sync"
	"testing"

	idempotency "github.com/idemgen/idemgen/runtime"
)

// New returns a guard that closes when the test ends. Unless config names a store,
// the guard has a memory store of its own.
func New(t testing.TB, config idempotency.Config) *idempotency.Guard {
	t.Helper()
	if config.Store == nil {
		memory := idempotency.NewMemoryStore(256 << 20)
		t.Cleanup(memory.Close)
		config.Store = memory
	}
	guard, err := idempotency.New(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = guard.Close() }) // Tests leave records unstored on purpose.
	return guard
}

// A Log collects text. It is safe for concurrent use, and its zero value is empty.
type Log struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// Has reports whether the log contains part.
func (l *Log) Has(part string) bool { return strings.Contains(l.String(), part) }

// Want checks that the log has one line for each of parts, in order, and no other.
func (l *Log) Want(t testing.TB, parts ...string) {
	t.Helper()
	if text := l.String(); !slices.EqualFunc(slices.Collect(strings.Lines(text)), parts, strings.Contains) {
		t.Errorf("want log lines with %q, got:\n%s", parts, text)
	}
}
