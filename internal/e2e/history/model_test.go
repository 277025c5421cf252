package history

import (
	"slices"
	"time"

	"github.com/anishathalye/porcupine"
)

type phase int

const (
	absent     phase = iota
	claimed          // in flight; or, once the owner's lease has ended, unfinished or spent
	unfinished       // the owner failed
	paused           // unfinished, and closed for a lease after the owner's panic
	finished         // stored or spent
)

// A state is a key. Its owner is the last attempt to claim it and start a handler.
type state struct {
	phase     phase
	owner     *attempt
	kept      bool // nobody may take the claim over
	remembers bool // a failure leaves the key unfinished
	steps     bool // one has been started
}

func (s state) heldBy(a *attempt) bool { return s.phase == claimed && s.owner == a }

// opensTo reports whether a can have claimed the key, or taken it over, by then.
func (s state) opensTo(a *attempt, then instant) bool {
	switch {
	case s.phase == absent:
		return true
	case s.phase == finished || s.owner.amount != a.amount:
		return false
	case s.phase == claimed:
		return !s.kept && s.owner.mayLapseBy(then)
	case s.phase == paused:
		return s.owner.ended+lease-rounding <= then
	default:
		return true
	}
}

// A move returns the states that can follow one, or none if it cannot happen.
type move func(state) []state

// claim takes the abortive attempts whose claims a may have found.
func (a *attempt) claim(abortive []*attempt) move {
	// To a retry, a claim that is not undone within its lease is an unfinished key.
	takesOver := slices.ContainsFunc(abortive, func(b *attempt) bool { return b.amount == a.amount && b.sent+lease <= a.ran })
	return func(s state) []state {
		if !s.opensTo(a, a.ran) {
			return nil
		}
		next := state{phase: claimed, owner: a, kept: a.key.replaysAll(), remembers: s.phase != absent, steps: s.steps}
		if !takesOver || next.remembers {
			return []state{next}
		}
		taken := next
		taken.remembers = true
		return []state{next, taken}
	}
}

func (a *attempt) markKept(s state) []state {
	if !s.heldBy(a) {
		return nil
	}
	s.kept = true
	return []state{s}
}

func (a *attempt) startStep(s state) []state {
	if !s.heldBy(a) {
		return nil
	}
	s.steps, s.remembers = true, true
	return []state{s}
}

// optional is a move that may not have reached the store.
func optional(m move) move {
	return func(s state) []state { return append(m(s), s) }
}

// ending returns what the attempt's end makes of a key that it holds.
func (a *attempt) ending(s state) state {
	var stores bool
	switch {
	case a.keep.calledBy(never) || a.fate == succeeds:
		stores = true
	case a.fate == declines:
		stores = a.key.isJob() || !s.steps || len(a.calls) > 0
	case a.fate != redirects:
		stores = a.key.replaysAll()
	}
	switch {
	case stores:
		return state{phase: finished, owner: a}
	case a.fate == panics && !a.key.isJob():
		return state{phase: paused, owner: a, steps: s.steps}
	case s.remembers || a.fate == panics || a.fate == failsAfterID:
		return state{phase: unfinished, owner: a, steps: s.steps}
	default:
		return state{}
	}
}

func (a *attempt) settle(s state) []state {
	if !s.heldBy(a) {
		return a.settleLate(s)
	}
	next := a.ending(s)
	if next.phase == finished && a.released() || next.phase != finished && a.recorded() {
		return nil
	}
	return []state{next}
}

// settleLate is the ending of an attempt that has lost its key. Its record may still
// replace what a retry has left that failed, or whose lease has ended.
func (a *attempt) settleLate(s state) (next []state) {
	// A spent record does not say whose it is, so another's for the same request passes for its own.
	if !a.recorded() || a.spends() && s.phase == finished && s.owner.spends() && s.owner.amount == a.amount {
		next = append(next, s)
	}
	open := s.phase != absent && s.opensTo(a, a.settled) || s.phase == paused && s.owner.amount == a.amount
	if end := a.ending(s); open && a.reason != "" && end.phase == finished && !a.released() {
		next = append(next, end)
	}
	return next
}

// restore is the claim or the ending, sent again to a store that has lost it.
func (a *attempt) restore(s state) (next []state) {
	if s.phase != absent {
		return nil
	}
	for _, held := range []state{{}, {remembers: true}, {remembers: true, steps: true}} {
		held.phase, held.owner, held.kept = claimed, a, a.key.replaysAll()
		if next = append(next, held); a.ended != never {
			next = append(next, a.ending(held))
		}
	}
	return next
}

// read is the move of an attempt that the guard answered. It takes the abortive
// attempts whose claims a may have found. Those explain a refusal, and never a run.
func (a *attempt) read(abortive []*attempt) move {
	return func(s state) []state {
		if a.fits(s) || slices.ContainsFunc(abortive, func(b *attempt) bool { return s.opensTo(b, a.answered) && a.fitsClaimOf(b) }) {
			return []state{s}
		}
		return nil
	}
}

// fits reports whether the guard's answer is right for a key in that state.
func (a *attempt) fits(s state) bool {
	switch owner := s.owner; {
	case s.phase == absent:
		return false
	case owner.amount != a.amount:
		return a.answer == reused
	case s.phase == claimed:
		// A Keep that failed may have reached the store.
		kept := s.kept || owner.keep.calledBy(a.answered)
		return a.answer == inFlight || a.answer == spent && kept && owner.mayLapseBy(a.answered)
	case s.phase == paused:
		return a.answer == handlerFailed && a.sent-lease <= owner.settled
	case s.phase == unfinished:
		return false
	case owner.spends():
		return a.answer == spent
	default:
		return a.answer == replayed && a.source == owner.id && a.status == owner.fate.status()
	}
}

// fitsClaimOf reports whether the guard's answer is right for the claim of b, whose
// handler never started.
func (a *attempt) fitsClaimOf(b *attempt) bool {
	if b.amount != a.amount {
		return a.answer == reused
	}
	return a.answer == inFlight || a.answer == spent && a.key.replaysAll() && b.sent+lease-rounding <= a.answered
}

// abortiveDuring returns the attempts that may have had a claim without a handler
// at some time in s.
func abortiveDuring(attempts []*attempt, s span) (found []*attempt) {
	for _, a := range attempts {
		if a.abortive() && s.overlaps(span{a.sent, a.settled}) {
			found = append(found, a)
		}
	}
	return found
}

var oneKey = (&porcupine.NondeterministicModel{
	Init: func() []any { return []any{state{}} },
	Step: func(from, input, _ any) (next []any) {
		for _, s := range input.(move)(from.(state)) {
			next = append(next, s)
		}
		return next
	},
}).ToModel()

// A timeline is the moves on one key, each with the span in which it took effect.
// One whose span never ends need not have happened.
type timeline []porcupine.Operation

func (t *timeline) add(from, to instant, m move) {
	*t = append(*t, porcupine.Operation{Input: m, Call: int64(from), Return: int64(to)})
}

// addRun adds the moves of an attempt whose handler ran.
func (t *timeline) addRun(a *attempt, all []*attempt) {
	t.add(a.arrived, a.ran, a.claim(abortiveDuring(all, span{a.arrived, a.ran})))
	if a.keep.ok && !a.key.replaysAll() {
		t.add(a.keep.from, a.keep.to, a.markKept)
	}
	for _, c := range a.calls {
		if c.ran != 0 {
			t.add(c.called, c.ran, a.startStep)
		} else if c.mayHaveStarted() {
			t.add(c.called, never, optional(a.startStep))
		}
	}
	if a.ended != never {
		t.add(a.ended, a.settled, a.settle)
	}
}

// maxSearch ends the search for one key's order. Each move that may never have happened can
// double its time.
const maxSearch = 30 * time.Second

// search tells whether the model allows the attempts on one key, given the
// spans in which the store lost its data.
func search(attempts []*attempt, losses []span) porcupine.CheckResult {
	var history timeline
	life := span{from: never}
	for _, a := range attempts {
		life = span{min(life.from, a.sent), max(life.to, a.answered, a.ran, a.left)}
		switch {
		case !a.coherent():
			return porcupine.Illegal
		case a.runs == 1:
			history.addRun(a, attempts)
		case !a.abortive():
			history.add(a.sent, a.answered, a.read(abortiveDuring(attempts, span{a.sent, a.answered})))
		}
	}
	for _, loss := range losses {
		if !loss.overlaps(life) {
			continue
		}
		history.add(loss.from, loss.to, func(state) []state { return []state{{}} })
		for _, a := range attempts {
			if a.runs == 1 && loss.overlaps(span{a.arrived, a.settled}) {
				history.add(loss.from, never, optional(a.restore))
			}
		}
	}
	return porcupine.CheckOperationsTimeout(oneKey, history, maxSearch)
}
