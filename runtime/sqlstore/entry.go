package sqlstore

import (
	"bytes"
	"time"
)

// This file holds the decisions. They make no call, and read no clock.

// century is the longest lifetime.
const century = 100 * 365 * 24 * time.Hour

type verb byte

const (
	verbLookup verb = iota
	verbClaim
	verbRenew
	verbExtend // gives an attempt's own claim a longer life, even if it has expired
	verbComplete
	verbRelease
	verbDelete
	verbSweep
	verbPause // changes nothing, and has the store leave SQLite's lock free for a moment
)

// A command is one call to the store.
type command struct {
	verb       verb
	key        string
	old, value []byte
	lifetime   time.Duration
	abandoned  <-chan struct{} // is closed when the caller of a batch has left

	// own is set for the renewal of a running attempt, and tells that attempt's running claims.
	// After a renewal that did not land, the attempt expects the wrong one, and a slow store
	// may never tell it so in time. Whichever it has gets the new lease.
	own func(claim []byte) bool
}

// An answer is what became of a command.
type answer struct {
	done    bool   // the key holds the command's value, or was swept
	value   []byte // or else this
	left    time.Duration
	pending bool
	blocked bool // it must be tried again, as after a handler's transaction
}

// A row is a key's claim or record.
type row struct {
	value   []byte // nil if there is none
	left    time.Duration
	stored  bool // the table has a row, if only an empty one that serves as a lock
	changed bool
}

func (r *row) live() bool { return r.value != nil && r.left > 0 }

// whole is false for a row that was read without its value.
func (r *row) whole() bool { return r.stored == (r.value != nil) }

func (r *row) set(value []byte, lifetime time.Duration) {
	r.value, r.left, r.changed = value, min(lifetime, century), true
}

func (r *row) remove() {
	if r.value != nil {
		r.set(nil, 0)
	}
}

// An entry is what the two tables have for a key. A claim beside a record never counts,
// even if that has expired, so whatever removes a record removes the claim too.
type entry struct {
	claim, record row
	locked        bool // an open transaction holds the record's row
}

// current returns the key's value, or an empty row. A claim lasts while a record is pending.
func (e *entry) current() row {
	switch {
	case e.record.live():
		return e.record
	case e.record.value == nil && (e.claim.live() || e.locked):
		return e.claim
	}
	return row{}
}

// extend gives c's lifetime to a claim that is c's own.
func (e *entry) extend(c command) {
	if e.record.value == nil && e.claim.value != nil && c.own != nil && c.own(e.claim.value) {
		e.claim.set(e.claim.value, max(c.lifetime, e.claim.left))
	}
}

// apply changes the entry as c asks.
func (e *entry) apply(c command) answer {
	now := e.current()
	found := answer{value: now.value, left: max(now.left, 0)}
	holds := func(value []byte) bool { return now.value != nil && bytes.Equal(now.value, value) }
	claimed := e.record.value == nil

	switch c.verb {
	case verbLookup:
		found.pending = e.locked && !e.record.live()
		return found
	case verbClaim:
		switch {
		case holds(c.value):
		case now.value != nil:
			return found
		case e.locked:
			return answer{blocked: true}
		default:
			e.record.remove()
			e.claim.set(c.value, c.lifetime)
		}
	case verbRenew:
		if !claimed || !holds(c.old) && !holds(c.value) {
			if e.claim.live() {
				e.extend(c)
			}
			return found
		}
		e.claim.set(c.value, c.lifetime)
	case verbExtend:
		e.extend(c)
	case verbComplete:
		switch {
		case holds(c.value):
		case now.value != nil && !holds(c.old):
			return found
		case e.locked:
			return answer{blocked: true}
		default:
			e.claim.remove()
			e.record.set(c.value, c.lifetime)
		}
	case verbRelease:
		switch {
		case !claimed: // Whichever claim a commit has left behind goes.
			e.claim.remove()
		case !bytes.Equal(e.claim.value, c.old):
		case e.locked:
			e.claim.set(e.claim.value, 0)
		default:
			e.claim.remove()
		}
	case verbDelete:
		if e.locked {
			return answer{blocked: true}
		}
		e.claim.remove()
		e.record.remove()
	case verbSweep:
		if e.locked || claimed && e.claim.live() {
			return found
		}
		if e.claim.remove(); !e.record.live() {
			e.record.remove()
		}
	}
	return answer{done: true}
}
