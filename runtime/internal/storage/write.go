package storage

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"time"

	"github.com/idemgen/idemgen/runtime/internal/record"
)

// MaxSwaps bounds how often one change follows a key whose value keeps moving.
const MaxSwaps = 5

// ErrContended reports a change that has used up [MaxSwaps].
var ErrContended = errors.New("the key's value keeps changing")

var errLate = errors.New("the store has yet to take what the key's last attempt left")

// A Write is an attempt's last change of a key. It replaces any claim that the
// attempt covers, and leaves everything else alone.
type Write struct {
	Kind     WriteKind
	Key      string
	Attempt  record.Attempt
	Old      []byte // what the key is thought to hold
	Value    []byte
	Lifetime time.Duration // of Value

	// Latest, if set, gives Old as renewals have left it when a try starts.
	Latest func() []byte

	// Unsure is for a key that may hold something other than Old: another claim of
	// the attempt, or a record that it has committed.
	Unsure bool

	// Rivalled is for a record that another attempt's would show a second run.
	Rivalled bool

	dropped *[sha256.Size]byte // the hash of a record that a spent one has replaced
}

// A WriteKind is what a [Write] leaves behind.
type WriteKind byte

// The kinds of write.
const (
	Record     WriteKind = iota // a record
	Unfinished                  // the claim of a failed attempt
	Undo                        // what the key held before the attempt, which may be nothing
)

// Written is what became of a [Write].
type Written struct {
	// Other is what the key holds, if that is not the attempt's to replace.
	Other Found

	// Late is set if the store has failed and the write goes on in the background.
	// It is closed when that has ended, for better or worse.
	Late <-chan struct{}
}

// Large reports whether w costs the store more than a renewal would.
func (w *Write) Large() bool { return len(w.Value) > unitBytes }

// class lets a small write go in place of the renewal that its key would need.
func (w *Write) class() Class {
	if w.Large() {
		return Finish
	}
	return Renewal
}

// Write carries out w, if need be in the background.
func (s *Store) Write(ctx context.Context, w Write) Written {
	other, err := s.write(ctx, w.class(), w)
	if err != nil {
		return Written{Late: s.postpone(w, false)}
	}
	return Written{Other: other}
}

// write follows the key's value until it has replaced it, or meets another's.
func (s *Store) write(ctx context.Context, class Class, w Write) (other Found, err error) {
	if w.Lifetime <= 0 { // what an undoing would put back has expired
		w.Value = nil
	}
	latest := w.Latest
	for range MaxSwaps {
		found, done, err := s.send(ctx, class, &w)
		switch w.Latest = nil; {
		case done || err != nil:
			return Found{}, err
		case found.Value == nil && w.Kind != Record, w.wrote(found.Value):
			return Found{}, nil
		case found.Value == nil: // so the next try finds it free
		case w.Kind == Record && w.outlasts(&found):
			r, _ := s.Codec.Decode(w.Key, w.Value) // it is this codec's own
			if r.Response.Status >= 300 && r.Steps.Started == nil && found.Steps.Started != nil && !w.Attempt.Kept {
				return found, nil // a refusal from before the steps must not end them
			}
			r.Steps, r.Attempt = found.Steps, found.Attempt
			w.Old, w.Value = found.Value, s.Codec.Encode(w.Key, &r)
		case found.Kind != record.Claim || !w.Attempt.Covers(&found.Attempt):
			return found, nil
		case found.Pending && w.Value == nil && bytes.Equal(found.Value, w.Old): // it goes with the transaction
			return Found{}, nil
		default:
			if w.Old = found.Value; latest != nil {
				w.Latest = unlessRenewed(found.Value, latest)
			}
		}
	}
	return Found{}, ErrContended
}

// unlessRenewed returns a function that gives found, unless a renewal has begun by then.
func unlessRenewed(found []byte, latest func() []byte) func() []byte {
	before := latest()
	return func() []byte {
		if now := latest(); !bytes.Equal(now, before) {
			return now
		}
		return found
	}
}

// send tries w once. Unless that is known to have done it, found is the key's value.
func (s *Store) send(ctx context.Context, class Class, w *Write) (found Found, done bool, err error) {
	switch {
	case w.Kind == Record:
		r := s.do(ctx, class, command{verb: verbComplete, key: w.Key, old: w.Old, latest: w.Latest, value: w.Value, lifetime: w.Lifetime})
		done, err = r.wrote, r.err
	case w.Value == nil:
		done, err = !w.Unsure, s.do(ctx, class, command{verb: verbRelease, key: w.Key, old: w.Old}).err
	default:
		return s.Swap(ctx, class, Swap{Key: w.Key, Old: w.Old, Claim: w.Value, Lifetime: w.Lifetime, AtAnyRisk: true})
	}
	if !done && err == nil {
		found, err = s.Lookup(ctx, class, w.Key)
	}
	return found, done, err
}

// outlasts reports whether found is what a later attempt at the same request has left,
// which has failed or died. w's client has its answer, so a record is worth more.
func (w *Write) outlasts(found *Found) bool {
	later := &found.Attempt
	return found.Kind == record.Claim && later.Count > w.Attempt.Count && later.Began.Equal(w.Attempt.Began) &&
		!later.Kept && !found.Pending && (later.Progress != record.Running || found.Left <= later.TTL)
}

// wrote reports whether an earlier try of w, which seemed to fail, has left value.
func (w *Write) wrote(value []byte) bool {
	return value != nil && (bytes.Equal(value, w.Value) || w.dropped != nil && sha256.Sum256(value) == *w.dropped)
}

// Flush makes the late writes of key at once, so
// that a retry which reaches this process finds it. It fails if one is still waiting. A
// large record keeps its turn, unless the call belongs to work that has begun.
func (s *Store) Flush(ctx context.Context, class Class, key string) error {
	for _, l := range s.endings.find(key) {
		if w, _ := s.endings.current(l); w.Large() && class != Finish || !s.endings.try(ctx, class, l) {
			return errLate
		}
	}
	return nil
}

// Undo takes a claim back at once if this process is about to, and reports whether it did.
func (s *Store) Undo(ctx context.Context, owner record.Token) bool {
	waiting := s.undoings.find(string(owner[:]))
	return waiting != nil && s.undoings.try(ctx, Fresh, waiting[0])
}
