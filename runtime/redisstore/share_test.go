package redisstore

import (
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// Connections share a narrow link alike, so a batch of most of the calls would take many
// times as long as the others, and time out on a store that answers.
func TestCallsThatWaitForAConnectionAreSpreadOverAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const calls, connections = 4000, 20
		var (
			mu    sync.Mutex
			sizes []int
		)
		l := &lane{limit: connections, send: func(batch []*call) {
			time.Sleep(time.Duration(len(batch)) * time.Millisecond)
			mu.Lock()
			defer mu.Unlock()
			sizes = append(sizes, len(batch))
			finish(batch, nil)
		}}
		var all []*call
		for range calls {
			all = append(all, &call{ctx: t.Context(), done: make(chan struct{}, 1)})
			l.add(all[len(all)-1])
		}
		for _, c := range all {
			<-c.done
		}
		if largest := slices.Max(sizes); largest > calls/connections {
			t.Errorf("one batch has %d of %d calls", largest, calls)
		}
	})
}
