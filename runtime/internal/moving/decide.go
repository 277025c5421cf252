package moving

import (
	"bytes"
	"cmp"
	"time"

	"github.com/idemgen/idemgen/runtime/internal/record"
)

// This file holds the decisions. They make no call, and read no clock.

// A version is what one of the two stores has of a key.
type version struct {
	value    []byte // nil if the key is absent, or the store has failed
	left     time.Duration
	readable bool // Record is what value says
	record.Record
}

func (v *version) holds(value []byte) bool { return v.value != nil && bytes.Equal(v.value, value) }

func (v *version) isClaim() bool { return v.readable && v.Kind == record.Claim }

// isFinal reports whether v is known to be no claim, so that nobody renews it.
func (v *version) isFinal() bool { return v.readable && v.Kind != record.Claim }

// isLeased reports whether v is a claim whose attempt may be running.
func (v *version) isLeased() bool {
	return v.isClaim() && v.Attempt.Progress == record.Running && v.left > v.Attempt.TTL
}

// precedes reports whether v is a claim that later has replaced, in its own attempt or by
// taking the key over.
func (v *version) precedes(later *version) bool {
	if !v.isClaim() || !later.isClaim() {
		return false
	}
	a, b := &v.Attempt, &later.Attempt
	if a.Owner == b.Owner {
		return cmp.Or(cmp.Compare(a.Revision, b.Revision), cmp.Compare(a.Progress, b.Progress)) < 0
	}
	return b.Covers(a)
}

// rank returns the version that counts, and then the other. Where nothing tells them apart
// it is from's, which is written first.
func rank(from, to *version) (newer, older *version) {
	if compare(from, to) < 0 {
		return to, from
	}
	return from, to
}

// compare is positive if a counts for more than b.
func compare(a, b *version) int {
	switch {
	case a.value == nil || b.value == nil:
		return prefer(a.value != nil, b.value != nil)
	case a.holds(b.value):
		return cmp.Compare(a.left, b.left)
	case !a.readable || !b.readable: // what cannot be read may be anything, so it refuses requests
		return prefer(!a.readable, !b.readable)
	case a.isClaim() != b.isClaim():
		return prefer(a.isFinal(), b.isFinal())
	case a.isClaim():
		return compareClaims(a, b)
	case a.Fingerprint == b.Fingerprint && a.Kind != b.Kind: // an erasure keeps the time that is left
		return prefer(a.Kind == record.Spent, b.Kind == record.Spent)
	}
	return cmp.Compare(a.left, b.left)
}

// compareClaims goes by what the claims remember before it goes by time. The later of two
// may have reached only one store, and then its attempt has run nothing.
func compareClaims(a, b *version) int {
	x, y := &a.Attempt, &b.Attempt
	if x.Owner == y.Owner {
		return prefer(b.precedes(a), a.precedes(b))
	}
	var further int
	if x.Began.Equal(y.Began) {
		further = cmp.Or(cmp.Compare(marks(&a.Steps), marks(&b.Steps)), cmp.Compare(x.Count, y.Count))
	}
	return cmp.Or(prefer(x.Kept, y.Kept), further, prefer(hasRun(x), hasRun(y)), cmp.Compare(a.left, b.left))
}

// marks counts the starts and the calls of Keep that steps remember.
func marks(steps *record.Steps) int {
	n := len(steps.Started)
	for _, step := range steps.Started {
		if step.Kept {
			n++
		}
	}
	return n
}

// hasRun reports whether an attempt has written since it asked for its key.
func hasRun(a *record.Attempt) bool { return a.Revision > 0 || a.Progress != record.Running }

func prefer(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}

// contests reports whether older is the claim of an attempt that may be running, and that
// newer has not taken the key from.
func contests(older, newer *version) bool {
	return older.isLeased() && newer.isClaim() && older.Attempt.Owner != newer.Attempt.Owner && !older.precedes(newer)
}

// shown returns the version that a reader gets.
func shown(from, to *version) *version {
	newer, older := rank(from, to)
	if contests(older, newer) && !newer.isLeased() || runsAgain(older, newer) {
		return older
	}
	return newer
}

// runsAgain reports whether claim may be that of a running attempt which has not seen
// finished, a record in the other store. Its response is then the one that will count.
// A record without steps does not name its attempt.
func runsAgain(claim, finished *version) bool {
	return claim.isLeased() && finished.isFinal() && claim.Attempt.Owner != finished.Attempt.Owner &&
		(claim.Attempt.Count > 1 || claim.Fingerprint != finished.Fingerprint)
}

// obstacle returns the version that stands in the way of a swap of old for value, or nil.
func obstacle(from, to *version, old, value []byte) *version {
	foreign := func(v *version) bool { return v.value != nil && !v.holds(old) && !v.holds(value) }
	switch newer, older := rank(from, to); {
	case foreign(newer):
		return newer
	case foreign(older) && (!newer.readable || contests(older, newer)):
		return older
	}
	return nil
}

// minCopied is the least time left that is worth a copy. A copy outlives its original by
// the time of a call. Without a limit the stores could pass a key back and forth for ever.
const minCopied = 100 * time.Millisecond

// needsCopy reports whether a reader is to put newer in the place of older. A claim is never
// copied, since its owner would not renew or release the copy.
func needsCopy(newer, older *version) bool {
	if !newer.isFinal() || older.holds(newer.value) || newer.left <= minCopied {
		return false
	}
	if older.isLeased() && newer.left <= older.left-older.Attempt.TTL { // it would free the key before the lease does
		return false
	}
	// Another request's claim has followed a Forget in one store, and its record will count.
	return !older.isClaim() || older.Fingerprint == newer.Fingerprint
}
