package pgstore

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
)

// A command is what one call of a [Store] asks for.
type command struct {
	verb     *verb
	key      string
	claim    []byte // what the key is expected to hold, or a new claim for an absent one
	next     []byte // the claim or record that replaces it
	lifetime time.Duration
	peek     string // a second key that a claim looks at, or ""
	unusual  bool   // a trip has left it undecided
}

// A verb is how the database serves one method.
type verb struct {
	reads   bool       // it needs the value that readKeys finds
	removes bool       // it must not overtake an earlier write
	lock    *statement // nil if decide needs no locks taken for it
	decide  *statement
	arrays  int // how many of keys, claims, lifetimes, next values and peeks decide takes
}

var (
	readStatement = newStatement(readKeys)
	lockStatement = newStatement(lockKeys)

	verbClaim    = &verb{reads: true, lock: newStatement(lockAbsentKeys), decide: newStatement(claimKeys), arrays: 5}
	verbRenew    = &verb{reads: true, lock: lockStatement, decide: newStatement(renewClaims), arrays: 4}
	verbExtend   = &verb{lock: lockStatement, decide: newStatement(extendClaims), arrays: 4}
	verbComplete = &verb{lock: lockStatement, decide: newStatement(completeKeys), arrays: 4}
	verbRelease  = &verb{removes: true, decide: newStatement(releaseClaims), arrays: 2}
	verbDelete   = &verb{removes: true, lock: lockStatement, decide: newStatement(deleteKeys), arrays: 4}
	verbLookup   = &verb{reads: true, lock: newStatement(lockCommits), decide: newStatement(findCommits), arrays: 4}

	// verbReplay only reads a record, and always travels alone.
	verbReplay = &verb{}

	// verbs is the order within a batch. A claim comes after what may free its key.
	verbs = []*verb{verbExtend, verbRenew, verbComplete, verbRelease, verbDelete, verbClaim, verbLookup}
)

// An outcome is what a trip did for a command.
type outcome string

const (
	undecided outcome = ""        // nothing, since another call had the key or changed it
	blocked   outcome = "blocked" // nothing, since an open transaction has a record for the key
	done      outcome = "done"    // what it asked for
	lost      outcome = "lost"    // nothing, since the key holds something else
	absent    outcome = "absent"  // nothing, since the key holds nothing
	found     outcome = "found"   // it found the key's claim, if it has one
	stored    outcome = "stored"  // it found the key's record
	pending   outcome = "pending" // as found, and an open transaction has a record for the key
)

type answer struct {
	outcome outcome
	value   []byte
	expires time.Duration

	peekAbsent bool // the command's peek has no row
}

// conclude returns the answer to c. read is what readKeys found before any lock
// was taken, and decided is what c's verb then returned. Either may be empty.
func (c command) conclude(read, decided answer) answer {
	switch c.verb {
	case verbClaim:
		if decided.outcome != done && read.value != nil {
			return read
		}
	case verbRenew:
		switch {
		case decided.outcome != found && decided.outcome != stored, decided.value != nil:
		case read.outcome == stored, read.value != nil && !bytes.Equal(read.value, c.claim) && !bytes.Equal(read.value, c.next):
			return read
		default:
			return answer{} // The value that is in the way came after the read.
		}
	case verbLookup:
		switch {
		case read.outcome == stored:
			return read
		case decided.outcome == stored:
			return answer{} // The record came after the read.
		case read.value != nil:
			decided.value, decided.expires = read.value, read.expires
		}
	}
	return decided
}

// planTrip returns the trip that serves commands, and a function that returns
// their answers once it has succeeded.
func planTrip(types *pgtype.Map, commands []command) (t trip, answers func() []answer, err error) {
	if c := commands[0]; c.verb == verbReplay {
		t, answers = planReplay(c)
		return t, answers, nil
	}
	if c := commands[0]; len(commands) == 1 && !c.unusual && (c.verb == verbClaim || c.verb == verbComplete) {
		t, answers = planLoneTrip(c)
		return t, answers, nil
	}
	read, decided := make([]answer, len(commands)), make([]answer, len(commands))
	var readKeys []string
	for _, v := range verbs {
		var (
			served       []int // the index of each command that v's statements serve
			keys, peeks  []string
			claims, next [][]byte
			lifetimes    []int64
		)
		for i, c := range commands {
			if c.verb == v && !slices.Contains(keys, c.key) {
				served, keys, peeks = append(served, i), append(keys, c.key), append(peeks, c.peek)
				claims, next, lifetimes = append(claims, c.claim), append(next, c.next), append(lifetimes, c.lifetime.Microseconds())
			}
		}
		if served == nil {
			continue
		}
		if v.reads {
			readKeys = append(readKeys, keys...)
		}
		args := [][]byte{
			array(types, pgtype.TextArrayOID, keys, &err), array(types, pgtype.ByteaArrayOID, claims, &err),
			array(types, pgtype.Int8ArrayOID, lifetimes, &err), array(types, pgtype.ByteaArrayOID, next, &err),
			array(types, pgtype.TextArrayOID, peeks, &err),
		}
		if v.lock != nil {
			t.writes = append(t.writes, query{statement: v.lock, args: args[:1]})
		}
		t.writes = append(t.writes, query{v.decide, args[:v.arrays], func(columns [][]byte) error {
			n, err := strconv.Atoi(string(columns[0]))
			if err != nil {
				return err
			}
			a := answer{outcome: outcome(columns[1]), peekAbsent: v == verbClaim && string(columns[3]) == "t"}
			a.value, err = hex.AppendDecode(nil, columns[2])
			for i, c := range commands {
				// Lookups of one key all have one answer.
				if i == served[n-1] || v == verbLookup && c.verb == v && c.key == keys[n-1] {
					decided[i] = a
				}
			}
			return err
		}})
	}
	if readKeys != nil {
		t.reads = []query{{readStatement, [][]byte{array(types, pgtype.TextArrayOID, readKeys, &err)}, func(columns [][]byte) error {
			a := answer{outcome: found, value: bytes.Clone(columns[1]), expires: timeLeft(columns[2], columns[3])}
			if isRecord := columns[4][0] == 1; isRecord {
				a.outcome = stored
			}
			for i, c := range commands {
				if c.key == string(columns[0]) {
					read[i] = a
				}
			}
			return nil
		}}}
	}
	return t, func() []answer {
		for i, c := range commands {
			decided[i] = c.conclude(read[i], decided[i])
		}
		return decided
	}, err
}

// array encodes an argument, and adds any error to failure.
func array[T any](types *pgtype.Map, oid uint32, elements []T, failure *error) []byte {
	encoded, err := types.Encode(oid, pgtype.BinaryFormatCode, pgtype.FlatArray[T](elements), nil)
	*failure = errors.Join(*failure, err)
	return encoded
}

// timeLeft subtracts two timestamps, which in binary are counts of microseconds.
func timeLeft(expiry, now []byte) time.Duration {
	left := int64(binary.BigEndian.Uint64(expiry) - binary.BigEndian.Uint64(now))
	return time.Duration(min(left, math.MaxInt64/1000)) * time.Microsecond
}
