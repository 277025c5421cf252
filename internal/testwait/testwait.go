// Package testwait lets a test wait for a state that nothing announces.
package testwait

import (
	"testing"
	"time"
)

// Patience is reached only by a hang. It says nothing about speed.
const Patience = 2 * time.Minute

// For returns once reached does, and ends the test if that takes longer than [Patience].
func For(t testing.TB, what string, reached func() bool) {
	t.Helper()
	if !Until(reached) {
		t.Fatalf("waited %v for %s", Patience, what)
	}
}

// Until reports whether reached returned true within [Patience]. Any goroutine may call it.
func Until(reached func() bool) bool {
	deadline := time.Now().Add(Patience)
	// A short wait ends promptly, and a long one leaves the cores to others.
	for pause := 2 * time.Millisecond; !reached(); pause = min(pause+time.Millisecond, 20*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}
