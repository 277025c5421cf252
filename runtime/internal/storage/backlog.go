package storage

import (
	"context"
	"crypto/sha256"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/idemgen/idemgen/runtime/internal/record"
)

const (
	// What may wait for one shard. Past the first, a response that the shard has failed to
	// take for a lease is dropped. Endings themselves never are: they bound new work.
	maxResponseBytes = 64 << 20
	maxUndoingBytes  = 32 << 20

	lateOverhead = 320 // a late write's size beside its values

	// How many writes are tried at once: in a store that answers, and in one that does
	// not or for repeats, which bounds the load that failures add.
	manyAtOnce = 4096
	fewAtOnce  = 8

	backlogPause = 50 * time.Millisecond
)

var errBacklogFull = errors.New("the backlog is full or closed")

// A late is a write that the store has yet to take.
type late struct {
	Write // the backlog's goroutine may change Value, under the mutex

	id    string
	held  *atomic.Int64 // its shard's count of the bytes of such writes
	added time.Time
	done  chan struct{}
	turn  chan struct{} // full during a try, so that none is made twice at once

	// repeat is for the undoing of a claim that may still be on its way to the store.
	// It is made again, at doubling intervals, until a lease has passed. The
	// backlog's mutex guards it.
	repeat bool

	answered atomic.Bool // the store has taken it once
}

func (l *late) size() int64 { return int64(len(l.Old) + len(l.Value) + lateOverhead) }

// class lets an undoing wait with new work, unless its claim would come to spend the key.
func (l *late) class() Class {
	if l.Kind == Undo && (l.answered.Load() || !l.Attempt.Kept) {
		return Fresh
	}
	return l.Write.class()
}

// postpone keeps trying w, and returns a channel that is closed when that has ended.
func (s *Store) postpone(w Write, repeat bool) <-chan struct{} {
	l := &late{Write: w, id: w.Key, added: time.Now(), done: make(chan struct{}), turn: make(chan struct{}, 1), repeat: repeat}
	shard := s.shardOf(w.Key)
	var dropped string
	switch w.Kind {
	case Undo:
		l.id, l.held = string(w.Attempt.Owner[:]), &shard.undoingBytes
		if l.held.Load() < maxUndoingBytes && s.undoings.add(l) {
			return l.done
		}
		dropped = "a claim was not taken back while the store was failing; if it landed, its key is unfinished or, under replay: all, spent"
	case Unfinished:
		dropped = "a failed attempt was not noted, since the guard is closed; its key is in flight until its lease ends"
	case Record:
		dropped = "a record was dropped, since the guard is closed; a retry of its request can run again"
	}
	if w.Kind != Undo {
		if l.held = &shard.endingBytes; s.endings.add(l) {
			return l.done
		}
	}
	s.Log.Seldom(dropped, w.Attempt.Operation, errBacklogFull)
	close(l.done)
	return l.done
}

// A backlog tries late writes until the store takes them or their lifetime ends. Its
// goroutine lives only while there is work.
type backlog struct {
	store *Store

	mu      sync.Mutex
	wanted  map[string][]*late // by id
	queue   []*late            // those that the store has not answered
	repeats []*late            // and those that it has, which go after them
	working chan struct{}      // closed when the goroutine ends; nil without one
}

// add queues l, unless the store is closed.
func (b *backlog) add(l *late) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.store.Closed() {
		return false
	}
	if b.wanted == nil {
		b.wanted = map[string][]*late{}
	}
	b.wanted[l.id] = append(b.wanted[l.id], l)
	l.held.Add(l.size())
	b.enqueue(l)
	return true
}

// enqueue and drop are called with the mutex held.

func (b *backlog) enqueue(l *late) {
	if l.answered.Load() {
		b.repeats = append(b.repeats, l)
	} else {
		b.queue = append(b.queue, l)
	}
	if b.working == nil {
		b.working = make(chan struct{})
		go b.work()
	}
}

// drop gives up l, and reports whether it was still wanted.
func (b *backlog) drop(l *late) bool {
	i := slices.Index(b.wanted[l.id], l)
	if i < 0 {
		return false
	}
	if b.wanted[l.id] = slices.Delete(b.wanted[l.id], i, i+1); len(b.wanted[l.id]) == 0 {
		delete(b.wanted, l.id)
	}
	l.held.Add(-l.size())
	close(l.done)
	return true
}

func (b *backlog) find(id string) []*late {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.wanted[id])
}

// current returns what l is to write, and whether that is still wanted.
func (b *backlog) current(l *late) (w Write, wanted bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return l.Write, slices.Contains(b.wanted[l.id], l)
}

func (b *backlog) cancel(id string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, l := range slices.Clone(b.wanted[id]) {
		b.drop(l)
	}
}

func (b *backlog) work() {
	var failures []*late
	for pause, width := backlogPause, fewAtOnce; ; {
		next := b.next(failures, width)
		if next == nil {
			return
		}
		failures = b.tryAll(b.store.open, next)
		for _, l := range failures {
			if l.Kind == Record && l.Large() && l.held.Load() > maxResponseBytes && time.Since(l.added) > b.store.Lease && !b.store.Closed() {
				b.dropResponse(l)
			}
		}
		if len(failures) < len(next) {
			pause, width = backlogPause, manyAtOnce
		} else {
			b.store.Sleep(pause)
			pause, width = min(2*pause, 8*backlogPause), fewAtOnce
		}
	}
}

// dropResponse leaves of l only that its key is spent.
func (b *backlog) dropResponse(l *late) {
	s := b.store
	hash, spent := sha256.Sum256(l.Value), spend(s.Codec, l.Key, l.Value)
	b.mu.Lock()
	wanted := slices.Contains(b.wanted[l.id], l)
	if wanted {
		l.held.Add(int64(len(spent) - len(l.Value)))
		l.Value, l.dropped = spent, &hash
	}
	b.mu.Unlock()
	if wanted {
		s.Log.Seldom("a response was dropped while the store was failing; a retry of its request gets 409", l.Attempt.Operation, errBacklogFull)
	}
}

// next puts failures back, and takes the next writes. Without any, the goroutine ends.
func (b *backlog) next(failures []*late, width int) []*late {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, l := range failures {
		b.enqueue(l)
	}
	queue := &b.queue
	if len(b.queue) == 0 {
		queue, width = &b.repeats, fewAtOnce
	}
	if len(*queue) == 0 || b.store.Closed() {
		close(b.working)
		b.queue, b.repeats, b.working = nil, nil, nil
		return nil
	}
	n := min(len(*queue), width)
	next := slices.Clone((*queue)[:n])
	clear((*queue)[:n])
	*queue = (*queue)[n:]
	return next
}

// tryAll tries writes side by side, and returns those that fail.
func (b *backlog) tryAll(ctx context.Context, writes []*late) (failures []*late) {
	failures = slices.Clone(writes)
	var all sync.WaitGroup
	for i, l := range writes {
		all.Go(func() {
			if b.try(ctx, l.class(), l) {
				failures[i] = nil
			}
		})
	}
	all.Wait()
	return slices.DeleteFunc(failures, func(l *late) bool { return l == nil })
}

// try sends l, if it is still wanted, and reports whether the store has answered.
func (b *backlog) try(ctx context.Context, class Class, l *late) bool {
	s := b.store
	var impatient <-chan time.Time
	if class == Fresh {
		impatient = time.After(s.Timeout)
	}
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-impatient:
		return false
	}
	s.underway.Begin(l.Key)
	defer s.underway.End(l.Key)
	w, wanted := b.current(l)
	age, matters := time.Since(l.added), w.Lifetime
	if w.Kind == Undo {
		matters = s.Lease + w.Attempt.TTL // as long as the claim can live
	}
	var other Found
	if w.Lifetime -= age; age < matters && wanted {
		var err error
		if other, err = s.write(ctx, class, w); err != nil {
			return false
		}
	}
	if b.answered(l, age) && other.Value != nil && w.Rivalled {
		s.Log.ClaimLost(w.Attempt.Operation, record.ID(w.Key))
	}
	return true
}

// answered drops l or has it repeated, and reports whether it was still wanted.
func (b *backlog) answered(l *late, age time.Duration) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !l.repeat {
		return b.drop(l)
	}
	l.answered.Store(true)
	// After an outage, what the store had yet to read arrives together with the undoing.
	if l.repeat = age < b.store.Lease; !l.repeat {
		age = b.store.Timeout
	}
	time.AfterFunc(age+backlogPause, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		if slices.Contains(b.wanted[l.id], l) {
			b.enqueue(l)
		}
	})
	return false
}

// close tries each write once more, and counts the records that are lost. It goes
// on past failures, which may be those of one shard, for as long as some write succeeds.
func (b *backlog) close() (lost int) {
	b.mu.Lock()
	working := b.working
	b.mu.Unlock()
	if working != nil {
		<-working
	}
	b.mu.Lock()
	writes := slices.Concat(slices.Collect(maps.Values(b.wanted))...)
	b.mu.Unlock()
	slices.SortFunc(writes, func(x, y *late) int { return x.added.Compare(y.added) })
	for some := range slices.Chunk(writes, manyAtOnce) {
		if len(b.tryAll(context.Background(), some)) == len(some) {
			break
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, l := range writes {
		if b.drop(l) && l.Kind == Record {
			lost++
		}
	}
	return lost
}
