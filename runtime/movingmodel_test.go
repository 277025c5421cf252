package idempotency_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	idempotency "github.com/idemgen/idemgen/runtime"
)

var moveSeeds = flag.Uint64("move-seeds", 1000, "how many random histories of a move to check")

// A moveHistory delivers one job again and again, each time to a new instance. Before any call
// to a store, that instance may die, or another delivery may come between.
type moveHistory struct {
	*move
	random *rand.Rand
	job    idempotency.Job
	trace  []string

	deliveries int
	working    []*delivery
	answer     int            // the result that a caller has seen, or 0
	stepRuns   map[string]int // of steps that may not run again
}

type delivery struct {
	id int

	// The guard goes on in the background with what has failed, and reads these.
	dead, ended atomic.Bool
}

func TestMovingAndLoneInstancesNeverBothRunAKeyAtScale(t *testing.T) {
	atScale(t)
	for seed := range *moveSeeds {
		synctest.Test(t, func(t *testing.T) {
			h := &moveHistory{move: newMove(t, seed%2 == 0), random: rand.New(rand.NewPCG(seed, 0)), job: moveJob, stepRuns: map[string]int{}}
			h.job.Resumable = seed%4 < 2
			for range 8 {
				h.deliver(0)
				time.Sleep([]time.Duration{time.Millisecond, moveLease / 2, moveLease + time.Second}[h.random.IntN(3)])
			}
			time.Sleep(moveLease + time.Second)
			result, _, err := idempotency.Do(t.Context(), h.moving, h.job, func(context.Context) (int, error) { return -1, nil })
			if err != nil || h.answer != 0 && result != h.answer {
				t.Errorf("in the end the job gives %d, %v; a caller has seen %d", result, err, h.answer)
			}
			if t.Failed() {
				t.Logf("seed %d:\n%s", seed, strings.Join(h.trace, "\n"))
			}
		})
		if t.Failed() {
			return
		}
	}
}

func (h *moveHistory) note(d *delivery, what ...any) {
	h.trace = append(h.trace, time.Now().Format("04:05.000 ")+fmt.Sprint(d.id, what))
}

func (h *moveHistory) deliver(depth int) {
	h.deliveries++
	d := &delivery{id: h.deliveries}
	turn := make(chan struct{}, 1) // The guard looks up several steps at once.
	hook := func(name string, store idempotency.Store) idempotency.Store {
		return &hookedStore{store, func(_ context.Context, method string) error {
			turn <- struct{}{}
			defer func() { <-turn }()
			if d.dead.Load() || d.ended.Load() {
				return errMoveFault
			}
			if depth < 2 && h.random.IntN(12) == 0 {
				h.deliver(depth + 1)
			}
			if method != "Lookup" && h.random.IntN(10) == 0 {
				h.note(d, "dies")
				d.dead.Store(true)
				return errMoveFault
			}
			h.note(d, method, name)
			return nil
		}}
	}
	var guard *idempotency.Guard
	if h.random.IntN(3) == 0 {
		guard = h.on(hook("alone", h.own))
	} else {
		guard = h.between(hook("own", h.own), hook("other", h.other))
	}
	result, _, err := idempotency.Do(h.t.Context(), guard, h.job, func(ctx context.Context) (int, error) { return h.work(ctx, d) })
	h.note(d, "gets", result, err)
	d.ended.Store(true)
	if _ = guard.Close(); err != nil || d.dead.Load() {
		return
	}
	if h.answer != 0 && h.answer != result {
		h.t.Errorf("one caller gets %d, and another %d", h.answer, result)
	}
	h.answer = result
}

func (h *moveHistory) work(ctx context.Context, d *delivery) (int, error) {
	h.note(d, "runs")
	for _, other := range h.working {
		if !other.dead.Load() {
			h.t.Errorf("%d runs beside %d", d.id, other.id)
		}
	}
	if h.answer != 0 {
		h.t.Errorf("%d runs after a caller has seen a result", d.id)
	}
	h.working = append(h.working, d)
	defer func() { h.working = h.working[:len(h.working)-1] }()

	for _, name := range []string{"kept", "plain"}[:h.random.IntN(3)] {
		ran := false
		_, err := idempotency.Step(ctx, name, func(ctx context.Context) (int, error) {
			if name == "kept" {
				if err := idempotency.Keep(ctx); err != nil {
					return 0, err
				}
			}
			if ran = true; h.stepRuns[name] > 0 {
				h.t.Errorf("%d runs the step %s again", d.id, name)
			}
			return d.id, nil
		})
		if ran && (name == "kept" || !d.dead.Load()) {
			h.stepRuns[name]++
		}
		if err != nil && !errors.Is(err, idempotency.ErrSpent) {
			return 0, err
		}
	}
	if h.random.IntN(3) > 0 {
		return 0, errMoveFault
	}
	return d.id, nil
}
