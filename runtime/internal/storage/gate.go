package storage

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"sync"
	"time"
)

// A Class is a call's place in the queue. The first goes first.
type Class int

// The classes.
const (
	Renewal Class = iota // keeps a key, or ends with no more than that costs
	Finish               // belongs to work that has begun
	Fresh                // begins work, or can wait; only such a call is ever shed
	classes
)

const (
	firstLimit = 64  // what a store of which nothing is known is given at once
	maxGrowth  = 4   // of the limit, in one round trip
	headroom   = 1.5 // how far past the limit begun work may go, so as not to wait for new work to end
)

// ErrOverloaded refuses a call that could not have ended in time.
var ErrOverloaded = errors.New("the store is offered more calls than it can answer in time")

var errStalled = errors.New("the store has not answered the calls before this one")

// A gate decides which calls to one server start, and when.
//
// A store that is offered more than it can take queues the excess inside, in its client's
// pool for example. There a renewal waits behind new claims, and calls start just before
// their deadline. So the gate lets in only as much as the store answers promptly, and keeps
// the queue outside, where it has an order. No fixed limit would do that: one that fills a
// distant store drowns a slow one.
type gate struct {
	timeout time.Duration
	lease   time.Duration
	slack   time.Duration // how long a call should queue inside the store

	mu      sync.Mutex
	queues  [classes]list.List // of *ticket
	waiting int                // the weight of those
	running int                // the weight of the calls that have started
	limit   float64            // of running
	waking  bool               // a timer will dispatch

	distance time.Duration // how long a call takes with no other beside it
	guessed  bool          // that comes from quickest
	easyLoad int           // under which a call last took about that long
	moved    bool          // one has since taken much longer under no more
	quickest time.Duration // of the calls in this period
	period   time.Time     // when that ends
	latency  time.Duration // how long one has recently taken
	pace     time.Duration // how long the store has recently taken for each unit of weight

	// When a call last started, ended, was answered, was answered promptly or found no
	// other running, and was shed.
	lastStart, lastEnd, lastAnswer, lastPrompt, lastShed time.Time
}

// A ticket is one call's way through a gate.
type ticket struct {
	class   Class
	weight  int
	arrived time.Time
	started time.Time
	load    int           // the weight that was running then, with its own
	place   *list.Element // while it waits
	verdict chan error    // gets nil when it has started
}

// enter waits until a call may start. The caller then hands the ticket to leave.
//
// New work waits only while it can still end within the timeout. Any other call waits for
// as long as the store answers.
func (g *gate) enter(ctx context.Context, class Class, weight int) (*ticket, error) {
	t := &ticket{class: class, weight: weight, arrived: time.Now()}
	g.mu.Lock()
	if g.running == 0 && t.arrived.Sub(g.lastEnd) > g.timeout { // all that is known is stale
		g.limit, g.latency, g.pace = firstLimit, 0, 0
	}
	// While calls hang, one more now and then finds out whether the store is back. A slow store
	// may yet carry it out, so it is begun work if any waits.
	pause := min(max(t.arrived.Sub(g.lastAnswer)/4, g.timeout/2), g.timeout)
	probes := t.arrived.Sub(g.lastStart) > pause && g.silent(t.arrived)
	if begun := g.first(Finish); probes && begun != nil {
		g.admit(begun, t.arrived)
		probes = false
	}
	if probes || g.first(class) == nil && g.fits(t, t.arrived) {
		g.start(t, t.arrived)
		g.mu.Unlock()
		return t, nil
	}
	var impatient <-chan time.Time
	if class == Fresh {
		patience := max(g.timeout-g.target()-5*g.slack, g.timeout/4)
		if g.sheds(t.arrived, patience) {
			g.mu.Unlock()
			return nil, ErrOverloaded
		}
		impatient = time.After(patience)
	}
	t.place, t.verdict = g.queues[class].PushBack(t), make(chan error, 1)
	g.waiting += weight
	g.dispatch(t.arrived)
	g.mu.Unlock()

	err := ErrOverloaded
	select {
	case err := <-t.verdict:
		return t, err
	case <-impatient:
	case <-ctx.Done():
		err = ctx.Err()
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if t.place != nil {
		g.dequeue(t, err)
	}
	return t, <-t.verdict
}

// A callEnd is how a call ended.
type callEnd int

// The ends.
const (
	answered callEnd = iota
	failed           // which says nothing of the store's speed
	timedOut         // it may still be running, but no longer counts
)

// leave ends a call, and starts those that now have room.
func (g *gate) leave(t *ticket, end callEnd) {
	now := time.Now()
	g.mu.Lock()
	defer g.mu.Unlock()
	g.running -= t.weight
	switch {
	case end == answered:
		g.lastAnswer = now
		g.learn(t, max(now.Sub(t.started), 1))
	case end == timedOut && now.Sub(g.lastPrompt) > g.timeout/2:
		// Calls that have timed out still cost a slow store time, so it gets ever fewer.
		g.limit, g.latency = max(g.limit/2, 1), 0
		if begun := g.first(Finish); begun != nil && g.running == 0 { // or else new work would take its place
			g.admit(begun, now)
		}
		for next := g.first(Fresh); next != nil && g.silent(now); next = g.first(Fresh) {
			g.dequeue(next, errStalled)
		}
	}
	g.lastEnd = now
	g.dispatch(now)
}

// backlog returns the weight that waits, and for how long the first of it has.
func (g *gate) backlog() (weight int, age time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.waiting, g.age(time.Now())
}

// The rest is called with the mutex held.

// sheds reports whether new work that comes now would wait for longer than patience.
func (g *gate) sheds(now time.Time, patience time.Duration) bool {
	fresh := &g.queues[Fresh]
	tooLong := func() bool { // Each call in the queue brings a second, which goes first.
		return float64(g.waiting+fresh.Len())*float64(g.pace) > float64(patience)*3/4
	}
	// The first calls of a burst say little, since the limit may be about to rise.
	if !tooLong() || g.age(now) <= patience*3/4 && now.Sub(g.lastShed) >= patience {
		return false
	}
	g.lastShed = now
	// Calls that are about to give up would leave the store idle, so they give way.
	for fresh.Len() > 0 && now.Sub(fresh.Front().Value.(*ticket).arrived) > patience*7/8 {
		g.dequeue(fresh.Front().Value.(*ticket), ErrOverloaded)
	}
	return tooLong()
}

// learn moves the limit towards the load under which a call takes the target. By Little's
// law, that is today's load times the target over the latency.
func (g *gate) learn(t *ticket, took time.Duration) {
	g.measure(t, took)
	if took <= 2*g.target() {
		g.lastPrompt = t.started.Add(took)
	}
	samples := min(t.load/t.weight/2+1, 16) // so that the means lag by less than a round trip
	g.latency, g.pace = smooth(g.latency, took, samples), smooth(g.pace, took/time.Duration(t.load), samples)
	growth := min(float64(g.target())/float64(g.latency), maxGrowth)
	if !g.guessed && max(g.latency, took)-g.distance < g.slack/4 { // so nothing queues inside the store, however far it is
		growth = max(growth, 2)
	}
	// A limit that is not used is forgotten.
	g.limit = min(max(g.limit+(growth-1)*float64(t.weight), 1), float64(firstLimit+2*(g.running+g.waiting)))
}

// measure notes what a call shows of the store's distance.
//
// Under steady load no call is alone, so the quickest of each period stands in, up to a bound.
// But only if the store has become slow under a load that it took easily before. Otherwise the
// delay is the queue that this gate has let in, which would then grow.
func (g *gate) measure(t *ticket, took time.Duration) {
	if alone := t.load == t.weight && g.running == 0 && !g.lastEnd.After(t.started); alone || g.distance == 0 {
		g.distance, g.latency, g.guessed = took, took, false
	}
	g.distance, g.quickest = min(g.distance, took), min(g.quickest, took)
	switch {
	case took <= g.distance+g.slack/4:
		g.easyLoad, g.moved = t.load, false
	case took > g.distance+g.slack/2 && t.load <= g.easyLoad+t.weight:
		g.moved = true
	}
	if t.started.After(g.period) {
		if guess := min(g.quickest, 2*g.slack); g.moved && guess > g.distance+g.slack/4 {
			g.distance, g.guessed = guess, true
		}
		g.period, g.quickest = t.started.Add(took+g.slack), took
	}
}

// target returns the latency that the limit aims for. A store that has room can still take
// a second round trip: to wait for a connection and share it, or to have replicas confirm.
func (g *gate) target() time.Duration {
	return min(g.distance+min(g.distance, 2*g.slack)+max(g.slack, g.distance/2), (g.distance+g.timeout)/2)
}

func (g *gate) silent(now time.Time) bool { return now.Sub(g.lastAnswer) > g.timeout/2 }

func (g *gate) fits(t *ticket, now time.Time) bool {
	if t.class == Fresh {
		return g.running == 0 || float64(g.running) < g.limit && !now.Before(g.resumes(now))
	}
	return g.running < int(g.limit*headroom) || t.class == Renewal && !g.silent(now) && float64(g.running) < g.floor()
}

// floor returns the load below which a renewal starts, whatever the limit.
//
// A store that is slow by chance looks like one with a queue, so the limit falls to nothing.
// The load that is needed takes a renewal through the gate in a quarter of a lease, even if every
// call takes the whole timeout. That leaves the time to try again. A store gets no more of it
// than it has shown that it answers in time, or than an unknown one would.
func (g *gate) floor() float64 {
	needed := float64(g.queues[Renewal].Len()) * float64(g.timeout) / float64(g.lease/4)
	borne := float64(g.timeout*3/4) / float64(cmp.Or(g.pace, g.timeout))
	return min(needed, max(borne, firstLimit))
}

// resumes returns from when new work may start, as far as the store's last answers go.
//
// A store can slow down faster than the limit learns, so new work stops while no call is
// prompt. But a few slow calls look the same. So one more goes whenever that time has doubled.
func (g *gate) resumes(now time.Time) time.Time {
	if now.Sub(g.lastPrompt) <= g.target() {
		return now
	}
	return g.lastStart.Add(g.lastStart.Sub(g.lastPrompt))
}

// dispatch starts the waiting calls that have room.
func (g *gate) dispatch(now time.Time) {
	next := g.first(Fresh)
	for ; next != nil && g.fits(next, now); next = g.first(Fresh) {
		g.admit(next, now)
	}
	if wait := g.resumes(now).Sub(now); next != nil && wait > 0 && !g.waking {
		g.waking = true
		time.AfterFunc(min(wait, g.slack), func() {
			g.mu.Lock()
			defer g.mu.Unlock()
			g.waking = false
			g.dispatch(time.Now())
		})
	}
}

// first returns the call that is next, among those of class and before it, or nil.
func (g *gate) first(class Class) *ticket {
	for c := range class + 1 {
		if front := g.queues[c].Front(); front != nil {
			return front.Value.(*ticket)
		}
	}
	return nil
}

// age returns how long the oldest call has waited.
func (g *gate) age(now time.Time) (age time.Duration) {
	for c := range classes {
		if front := g.queues[c].Front(); front != nil {
			age = max(age, now.Sub(front.Value.(*ticket).arrived))
		}
	}
	return age
}

func (g *gate) start(t *ticket, now time.Time) {
	if g.running == 0 {
		g.lastPrompt = now
	}
	g.running += t.weight
	t.started, t.load, g.lastStart = now, g.running, now
}

// admit starts a call that has waited.
func (g *gate) admit(t *ticket, now time.Time) {
	g.start(t, now)
	g.dequeue(t, nil)
}

func (g *gate) dequeue(t *ticket, verdict error) {
	g.queues[t.class].Remove(t.place)
	g.waiting -= t.weight
	t.place = nil
	t.verdict <- verdict
}

// smooth returns a running mean over about n samples.
func smooth(mean, sample time.Duration, n int) time.Duration {
	if mean == 0 {
		return sample
	}
	return mean + (sample-mean)/time.Duration(n)
}
