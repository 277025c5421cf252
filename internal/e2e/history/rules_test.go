package history

import (
	"cmp"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/anishathalye/porcupine"

	idempotency "github.com/idemgen/idemgen/runtime"
)

// The histories below count in ticks.
const tick = lease / 100

// Keys of each kind.
const (
	ofJob       key = 1
	ofReplayAll key = 2
)

// run is an attempt whose handler runs at the tick given, and whose client has the
// response five ticks later. Its id is that tick.
func run(at instant, f fate) *attempt {
	a := &attempt{
		plan: plan{id: int(at), fate: f}, runs: 1, answer: fresh, source: int(at), status: f.status(),
		sent: at * tick, arrived: at * tick, ran: (at + 1) * tick, ended: (at + 4) * tick, answered: (at + 5) * tick,
	}
	if a.settled = a.answered; f.status() == 0 {
		a.answer = unanswered
	}
	return a
}

// slow is a successful run at tick 10 whose lease can end, and whose client got nothing.
func slow(ends instant) *attempt {
	a := run(10, succeeds)
	a.answer, a.ended, a.settled, a.reason, a.lapses = unanswered, ends*tick, never, reasonSilent, a.arrived+lease
	return a
}

// killed is a run at tick 10 that never ends.
func killed() *attempt {
	a := slow(0)
	a.ended = never
	return a
}

func refusal(at instant, got answer) *attempt {
	return &attempt{sent: at * tick, answered: (at + 1) * tick, answer: got, status: http.StatusInternalServerError}
}

func replay(at instant, source int, f fate) *attempt {
	a := refusal(at, replayed)
	a.source, a.status = source, f.status()
	return a
}

// timedOut is a request whose claim may have landed, and is undone by tick 150.
func timedOut(at instant) *attempt {
	a := refusal(at, unavailable)
	a.settled = 150 * tick
	return a
}

// other makes the attempt another request's.
func (a *attempt) other() *attempt {
	a.amount++
	return a
}

func (a *attempt) keeping(ok bool) *attempt {
	a.keep = keeping{span{a.ran, a.ran + tick}, ok}
	return a
}

func (a *attempt) fated(f fate) *attempt {
	a.fate = f
	return a
}

func (a *attempt) observed(outcome string) *attempt {
	a.outcome = outcome
	return a
}

// stepping starts a step at the tick given.
func (a *attempt) stepping(at instant) *attempt {
	a.calls = append(a.calls, &call{called: at * tick, ran: at*tick + 1})
	return a
}

func (a *attempt) resuming() *attempt {
	a.calls = append(a.calls, &call{called: a.ran, answer: replayed})
	return a
}

func TestModelAllowsOnlyWhatIsPromised(t *testing.T) {
	type h = []*attempt
	const stored = idempotency.OutcomeStored
	for _, c := range []struct {
		name     string
		key      key
		attempts h
		lostAt   instant
		want     bool
	}{
		{"replay", 0, h{run(10, succeeds), replay(20, 10, succeeds)}, 0, true},
		{"replay before the run", 0, h{replay(5, 10, succeeds), run(10, succeeds)}, 0, false},
		{"replay of another key's response", 0, h{run(10, succeeds), replay(20, 9, succeeds)}, 0, false},
		{"replay to another request", 0, h{run(10, succeeds), replay(20, 10, succeeds).other()}, 0, false},
		{"replay with another status", 0, h{run(10, declines), replay(20, 10, succeeds)}, 0, false},
		{"422 for another request", 0, h{run(10, succeeds), refusal(20, reused).other()}, 0, true},
		{"422 for the same request", 0, h{run(10, succeeds), refusal(20, reused)}, 0, false},
		{"409 during the run", 0, h{run(10, succeeds), refusal(12, inFlight)}, 0, true},
		{"409 after the response", 0, h{run(10, succeeds), refusal(20, inFlight)}, 0, false},
		{"409 for a new key", 0, h{refusal(20, inFlight)}, 0, false},
		{"garbled response", 0, h{run(10, succeeds), refusal(20, garbled)}, 0, false},
		{"two runs at once", 0, h{run(10, fails), run(11, succeeds)}, 0, false},
		{"success is released", 0, h{run(10, succeeds).observed(idempotency.OutcomeReleased)}, 0, false},

		{"run after a failure", 0, h{run(10, fails), run(20, succeeds)}, 0, true},
		{"another request runs after a plain failure", 0, h{run(10, fails), run(20, succeeds).other()}, 0, true},
		{"another request is refused after a plain failure", 0, h{run(10, fails), refusal(20, reused).other()}, 0, false},
		{"another request runs after ID", 0, h{run(10, failsAfterID), run(20, succeeds).other()}, 0, false},
		{"another request is refused after ID", 0, h{run(10, failsAfterID), refusal(20, reused).other(), run(30, succeeds)}, 0, true},
		{"another request runs after a step", 0, h{run(10, fails).stepping(12), run(20, succeeds).other()}, 0, false},
		{"a plain failure frees an unfinished key", 0, h{run(10, failsAfterID), run(20, fails), run(30, succeeds).other()}, 0, false},
		{"409 for an unfinished key", 0, h{run(10, failsAfterID), refusal(20, inFlight)}, 0, false},

		{"run after a crash", 0, h{killed(), run(120, succeeds)}, 0, true},
		{"run within the lease", 0, h{killed(), run(90, succeeds)}, 0, false},
		{"another request runs after a crash", 0, h{killed(), run(120, succeeds).other()}, 0, false},
		{"spent after a crash", 0, h{killed(), refusal(120, spent)}, 0, false},
		{"run after a lapse and a replay", 0, h{slow(15), replay(20, 10, succeeds), run(120, succeeds)}, 0, false},
		{"late owner overwrites", 0, h{slow(130), run(120, succeeds), replay(140, 10, succeeds)}, 0, false},
		{"late owner's record replaces a failed retry", 0, h{slow(130), run(120, fails).stepping(122), replay(140, 10, succeeds)}, 0, true},
		{"late owner's record replaces a running retry", 0, h{slow(121), run(120, succeeds).observed(stored), replay(122, 10, succeeds)}, 0, false},
		{"late owner's 4xx ends a retry's steps", 0, h{slow(130).fated(declines), run(120, fails).stepping(122), replay(140, 10, declines)}, 0, false},
		{"late owner starts a step", 0, h{slow(140).stepping(130), run(120, fails)}, 0, false},

		{"run after a failure with Keep", 0, h{run(10, fails).keeping(true), run(20, succeeds)}, 0, false},
		{"run after a failure with a Keep that failed", 0, h{run(10, fails).keeping(false), run(20, succeeds)}, 0, false},
		{"run after a crash with Keep", 0, h{killed().keeping(true), run(120, succeeds)}, 0, false},
		{"run after a crash with a Keep that failed", 0, h{killed().keeping(false), run(120, succeeds)}, 0, true},
		{"spent after a crash with a Keep that failed", 0, h{killed().keeping(false), refusal(120, spent)}, 0, true},
		{"job is spent by a failure with Keep", ofJob, h{run(10, fails).keeping(true), refusal(20, spent)}, 0, true},
		{"request is spent by a failure with Keep", 0, h{run(10, fails).keeping(true), refusal(20, spent)}, 0, false},
		{"run after a crash under all", ofReplayAll, h{killed(), run(120, succeeds)}, 0, false},
		{"spent within the lease under all", ofReplayAll, h{killed(), refusal(90, spent)}, 0, false},
		{"slow owner stores over its spent claim", ofReplayAll, h{slow(130), refusal(120, spent), replay(140, 10, succeeds)}, 0, true},
		{"run after a 307 under all", ofReplayAll, h{run(10, redirects), run(20, succeeds)}, 0, true},
		{"replay of a 307 under all", ofReplayAll, h{run(10, redirects), replay(20, 10, redirects)}, 0, false},
		{"replay of a 307 with Keep", 0, h{run(10, redirects).keeping(true), replay(20, 10, redirects)}, 0, true},

		{"pause after a panic", 0, h{run(10, panics), refusal(20, handlerFailed), run(120, succeeds)}, 0, true},
		{"run in the pause", 0, h{run(10, panics), run(100, succeeds)}, 0, false},
		{"pause without an end", 0, h{run(10, panics), refusal(200, handlerFailed)}, 0, false},
		{"another request runs after the pause", 0, h{run(10, panics), run(120, succeeds).other()}, 0, false},
		{"pause after an abort", 0, h{run(10, aborts), refusal(20, handlerFailed)}, 0, false},
		{"job runs after a panic", ofJob, h{run(10, panics), run(20, succeeds)}, 0, true},
		{"another job runs after a panic", ofJob, h{run(10, panics), run(20, succeeds).other()}, 0, false},

		{"4xx before the steps is released", 0, h{run(10, fails).stepping(12), run(20, declines), run(30, succeeds)}, 0, true},
		{"4xx before the steps is stored", 0, h{run(10, fails).stepping(12), run(20, declines).observed(stored)}, 0, false},
		{"4xx after a replayed step is stored", 0, h{run(10, fails).stepping(12), run(20, declines).resuming().observed(stored)}, 0, true},
		{"2xx before the steps is stored", 0, h{run(10, fails).stepping(12), run(20, succeeds).observed(stored)}, 0, true},

		{"claim without a handler, for a while", ofReplayAll, h{timedOut(10), refusal(20, inFlight), refusal(120, spent), run(160, succeeds)}, 0, true},
		{"claim without a handler is not undone", ofReplayAll, h{timedOut(10), refusal(160, spent)}, 0, false},
		{"claim without a handler keeps another request out", 0, h{timedOut(10), refusal(160, reused).other()}, 0, false},
		{"claim without a handler is taken over", 0, h{timedOut(10), run(120, fails), refusal(160, reused).other()}, 0, true},
		{"undoing a takeover frees the key", 0, h{run(10, failsAfterID), timedOut(20), run(160, succeeds).other()}, 0, false},
		{"another request's claim on an unfinished key", 0, h{run(10, failsAfterID), timedOut(20).other(), refusal(30, reused)}, 0, false},

		{"run after a loss of data", ofReplayAll, h{run(10, succeeds), run(40, succeeds).other()}, 20, true},
		{"two runs after a loss of data", 0, h{run(10, succeeds), run(40, succeeds), run(50, succeeds)}, 20, false},
		{"two runs spend a key alike after a loss of data", ofJob, h{
			slow(40).fated(fails).keeping(true).observed(idempotency.OutcomeSpent), run(30, fails).keeping(true).observed(idempotency.OutcomeSpent),
		}, 20, true},
		{"owner stores after a loss of data", 0, h{run(10, succeeds).observed(stored), replay(20, 10, succeeds)}, 12, true},
	} {
		for _, a := range c.attempts {
			a.key = c.key
		}
		if got := search(c.attempts, lossAt(c.lostAt)) == porcupine.Ok; got != c.want {
			t.Errorf("%s: allowed = %v, want %v", c.name, got, c.want)
		}
	}
}

func lossAt(at instant) []span {
	if at == 0 {
		return nil
	}
	return []span{{at * tick, at*tick + 1}}
}

// works is a call, in an attempt of its own, whose work runs a tick later and for a
// tick, and which returns that result.
func works(at instant) *call {
	c := gets(at, int(at))
	c.runs, c.ran, c.ended, c.answer, c.ids = 1, (at+1)*tick, (at+2)*tick, fresh, []string{"id"}
	return c
}

// gets is a call that runs nothing, and returns the result of the attempt source.
func gets(at instant, source int) *call {
	c := &call{attempt: run(at, succeeds), called: at * tick, returned: (at + 3) * tick, answer: replayed, source: source}
	c.attempt.calls = []*call{c}
	return c
}

func (c *call) with(change func(*call)) *call {
	change(c)
	return c
}

func (c *call) failing() *call {
	c.fails, c.answer = true, failed
	return c
}

// stalling makes the call's server fall silent, and its work end at the tick given.
func (c *call) stalling(ends instant) *call {
	c.ended, c.returned, c.exposed, c.attempt.reason = ends*tick, (ends+1)*tick, true, reasonSilent
	return c
}

// asking makes the call ask first about a start at the tick given.
func (c *call) asking(began instant, found finding) *call {
	if c.asked, c.began, c.finding = c.called+1, began*tick, found; found != notDone {
		c.runs, c.ran, c.ended = 0, 0, c.asked
	}
	if found == inDoubt {
		c.answer = failed
	}
	return c
}

func TestStepRulesAllowOnlyWhatIsPromised(t *testing.T) {
	type h = []*call
	kept := func(c *call) { c.keep = keeping{span{c.ran, c.ran + 1}, true} }
	isSpent := func(c *call) { c.answer = spent }
	overtaken := func(c *call) { c.answer, c.source = replayed, 120 }
	for _, c := range []struct {
		name   string
		step   string
		calls  h
		lostAt instant
		want   string
	}{
		{"replay", plainStep, h{works(10), gets(20, 10)}, 0, ""},
		{"replay of a failure", plainStep, h{works(10).failing(), gets(20, 10)}, 0, ruleMisfit},
		{"replay to another request", plainStep, h{works(10), gets(30, 10).with(func(c *call) { c.attempt.other() })}, 20, ruleMisfit},
		{"422 from a step", plainStep, h{gets(10, 0).with(func(c *call) { c.answer = reused })}, 0, ruleMisfit},
		{"run after a failure", plainStep, h{works(10).failing(), works(20)}, 0, ""},
		{"run after a result", plainStep, h{works(10), works(30)}, 0, ruleRerun},
		{"run after a loss of data", plainStep, h{works(10), works(30)}, 20, ""},
		{"run after a result that the store may lack", plainStep, h{works(10).stalling(12), works(120)}, 0, ""},
		{"run after a replay", plainStep, h{works(10).stalling(12), gets(120, 10), works(130)}, 0, ruleRerun},
		{"two runs, one result", plainStep, h{works(10).stalling(130).with(overtaken), works(120)}, 0, ""},
		{"a late result from before a loss of data", plainStep, h{works(10).stalling(12), works(120).stalling(122), gets(130, 10)}, 100, ""},
		{"a late result, and no loss", plainStep, h{works(10).stalling(12), works(120).stalling(122), gets(130, 10)}, 0, ruleLoser},
		{"two runs, two results", plainStep, h{works(10).stalling(130), works(120)}, 0, ruleLoser},

		{"run after a kept failure", keepingStep, h{works(10).with(kept).failing(), works(20)}, 0, ruleRerunKept},
		{"run after a kept run's lapse", keepingStep, h{works(10).with(kept).stalling(130), works(120)}, 0, ruleRerunKept},
		{"spent after a kept failure", keepingStep, h{works(10).with(kept).failing(), gets(20, 0).with(isSpent)}, 0, ""},
		{"spent after a kept result", keepingStep, h{works(10).with(kept), gets(20, 0).with(isSpent)}, 0, ruleSpentWrongly},
		{"spent after its result was lost", plainStep, h{works(10), gets(30, 0).with(isSpent)}, 20, ""},
		{"spent after a failure and a loss of data", plainStep, h{works(10).failing(), gets(30, 0).with(isSpent)}, 20, ruleSpentWrongly},
		{"spent without Keep", keepingStep, h{works(10).failing(), gets(20, 0).with(isSpent)}, 0, ruleSpentWrongly},

		{"asks, and is done", askingStep, h{works(10).failing(), works(20).asking(10, done), gets(30, 20)}, 0, ""},
		{"asks, and runs", askingStep, h{works(10).failing(), works(20).asking(10, notDone)}, 0, ""},
		{"runs without asking", askingStep, h{works(10).failing(), works(20)}, 0, ruleUnasked},
		{"runs without asking after a doubt", askingStep, h{works(10).failing(), works(20).asking(10, inDoubt), works(30)}, 0, ruleUnasked},
		{"runs although done", askingStep, h{works(10).failing(), works(20).asking(10, notDone).with(func(c *call) { c.finding = done })}, 0, ruleMisfit},
		{"asks after done", askingStep, h{works(10).failing(), works(20).asking(10, done), works(30).asking(10, inDoubt)}, 0, ruleRerun},
		{"asks about nothing", askingStep, h{works(20).asking(10, done)}, 0, ruleAskedWrongly},
		{"asking moves the start", askingStep, h{works(10).failing(), works(20).asking(10, inDoubt), works(30).asking(20, done)}, 0, ruleAskedWrongly},
		{"asks about an earlier start", askingStep, h{works(10).failing(), works(20).asking(10, notDone).failing(), works(30).asking(10, done)}, 0, ruleAskedWrongly},

		{"new id", plainStep, h{works(10).failing(), works(20).with(func(c *call) { c.ids[0] = "new" })}, 0, ruleNewID},
		{"id of another step", plainStep, h{works(10), works(20).with(func(c *call) { c.step = keepingStep })}, 0, ruleSharedID},
		{"id of another request", plainStep, h{works(10), works(30).with(func(c *call) { c.attempt.other() })}, 20, ruleSharedID},
	} {
		var attempts []*attempt
		for _, call := range c.calls {
			call.step, attempts = cmp.Or(call.step, c.step), append(attempts, call.attempt)
		}
		if got := brokenStepRule(attempts, lossAt(c.lostAt), stepIDs{}); got != c.want {
			t.Errorf("%s: the broken rule is %q, want %q", c.name, got, c.want)
		}
	}
}

func TestOnlySilenceExcusesALostClaim(t *testing.T) {
	during := []span{{12 * tick, 150 * tick}}
	for _, c := range []struct {
		name                string
		silences, overloads []span
		reason              string
		settled             instant
	}{
		{"calm", nil, nil, "", 114 * tick},
		{"overload", nil, during, "", 250 * tick},
		{"pause", during, nil, reasonSilent, never},
		{"kill", []span{{12 * tick, never}}, nil, reasonDied, never},
		{"kill long after", []span{{200 * tick, never}}, nil, "", 114 * tick},
	} {
		a := run(10, fails)
		a.server = &server{silences: c.silences}
		if a.infer(c.overloads); a.reason != c.reason || a.settled != c.settled {
			t.Errorf("%s: may lapse as %q and is settled by %v, want %q and %v", c.name, a.reason, a.settled, c.reason, c.settled)
		}
	}
}

func TestJournalMayEndInHalfALine(t *testing.T) {
	s, a := &server{journal: filepath.Join(t.TempDir(), "journal")}, &attempt{}
	if err := os.WriteFile(s.journal, []byte(`{"Event":1,"At":5,"ID":1}`+"\n"+`{"Event":2,"A`), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := s.readJournal([]*attempt{a}); err != nil || a.runs != 1 || a.ended != never {
		t.Errorf("got %d runs that end at %v, and %v; want one that never ends", a.runs, a.ended, err)
	}
}
