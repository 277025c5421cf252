package storage

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestSharedDeadlineIsNeverLateAndAtMostAStepEarly(t *testing.T) {
	type traceKey struct{}
	synctest.Test(t, func(t *testing.T) {
		s, start := &Store{Options: Options{Timeout: deadlineSteps * 10 * time.Millisecond}}, time.Now()
		at := func(ms int) time.Time { return start.Add(time.Duration(ms) * time.Millisecond) }
		var last context.Context
		for _, call := range []struct{ own, want int }{{1000, 1000}, {1010, 1000}, {1011, 1011}, {1012, 1011}} {
			last = s.sharing(context.WithValue(context.Background(), traceKey{}, call.own), at(call.own))
			if got, _ := last.Deadline(); !got.Equal(at(call.want)) || last.Value(traceKey{}) != call.own || last.Value(callerKey{}) != s {
				t.Errorf("%+v: got %v with the value %v", call, got.Sub(start), last.Value(traceKey{}))
			}
		}
		if s.sharing(context.Background(), at(1010)) != nil {
			t.Error("a call that had queued got a deadline after its own")
		}
		if s.sharing(t.Context(), at(1012)) != nil {
			t.Error("a call that its caller can end got a context that ignores that")
		}
		if <-last.Done(); !time.Now().Equal(at(1011)) {
			t.Errorf("the context ended after %v", time.Since(start))
		}
	})
}
