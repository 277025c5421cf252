package history

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/idemgen/idemgen/internal/e2e/faults/node"
)

var (
	seed     = flag.Uint64("seed", 1, "seed of the faults and the requests")
	requests = flag.Int("requests", 0, "send at least this many requests, as fast as the machine allows")
	faults   = flag.Int("faults", 0, "inject this many faults; by default, one of each kind")
)

func TestMain(m *testing.M) {
	logging.Disable()
	node.Main(newServer)
	m.Run()
}

var (
	// gentle keeps a claim open for most customers, at little cost in CPU.
	gentle = load{customers: 12, working: 1, dawdling: 0.002}
	heavy  = load{customers: 96, working: 0.1, dawdling: 0.0002}
	// brisk gives a short run enough keys for each common situation, however slow the machine.
	brisk = load{customers: 12, working: 0.1, keys: 40}
)

// longRun is the number of faults that is sure to bring about the rare situations.
const longRun = 200

// A trial is one run of the check.
type trial struct {
	store    database
	loads    []load
	flaw     flaw
	deck     []fault // dealt in a random order, and shuffled again when used up
	faults   int
	requests int
}

func (tr trial) run(t *testing.T, seed uint64) verdict {
	f := startFleet(t, tr.store, tr.flaw)
	c := &crowd{fleet: f}
	f.crowd = c
	var dismissals []func()
	for i, l := range tr.loads {
		dismissals = append(dismissals, c.admit(l, seed+uint64(i)<<32))
	}
	finish := func() {
		for _, dismiss := range dismissals {
			dismiss()
		}
		c.customers.Wait()
	}
	defer finish()

	random := rand.New(rand.NewPCG(seed, 0))
	var order []int
	for injected := range tr.faults {
		if len(order) == 0 {
			order = random.Perm(len(tr.deck))
		}
		time.Sleep(between(random, lease/16, lease/8))
		// Faults are spread evenly over the requests.
		for int(c.requests.Load())*tr.faults < tr.requests*(injected+1) && !c.stuck.Load() {
			time.Sleep(10 * time.Millisecond)
		}
		tr.deck[order[0]](f, random.IntN(fleetSize), random)
		order = order[1:]
	}
	finish()
	for _, s := range f.servers {
		s.Kill()
	}
	v := f.judge(c.attempts)
	v.faults = tr.faults
	return v
}

// The trials run one at a time. At its peak each fills two cores, and a process that waits for
// the CPU loses claims with no fault to explain it.
func TestHistoryUnderFaultsFitsTheModel(t *testing.T) {
	for name, start := range map[string]func(*testing.T) database{"redis": startRedis, "postgres": startPostgres, "mysql": startMySQL, "sqlite": startSQLite} {
		t.Run(name, func(t *testing.T) {
			// On a busy machine one short run can miss a situation, so up to three count together.
			var unseen []string
			for round := range uint64(3) {
				tr := trial{store: start(t), loads: []load{gentle, brisk}, requests: *requests}
				tr.deck = tr.store.faults
				if tr.faults = cmp.Or(*faults, len(tr.deck)); *requests > 0 {
					tr.loads = []load{heavy, gentle, gentle} // few of heavy's handlers are running when a fault strikes
				}
				v := tr.run(t, *seed+round)
				t.Logf("seed %d: %v", *seed+round, v)
				for _, violation := range v.violations[:min(len(v.violations), 5)] {
					t.Errorf("the model does not allow %v", violation)
				}
				if n := v.secondRuns[reasonNone]; n > 0 {
					t.Errorf("%d second runs have no explanation", n)
				}
				unseen = slices.DeleteFunc(tr.missed(v), func(what string) bool { return round > 0 && !slices.Contains(unseen, what) })
				if len(unseen) == 0 || t.Failed() || *requests > 0 {
					break
				}
			}
			for _, what := range unseen {
				t.Errorf("it never happened that %s, so the run shows too little", what)
			}
		})
	}
}

// missed returns what a run of the trial should have shown, and v does not.
func (tr trial) missed(v verdict) (unseen []string) {
	if v.jobs == 0 {
		unseen = append(unseen, "a job ran")
	}
	if tr.faults < len(tr.deck) {
		return unseen
	}
	for _, s := range situations {
		if v.situations[s.name] == 0 && (!s.rare || tr.faults >= longRun) {
			unseen = append(unseen, s.name)
		}
	}
	for _, a := range []answer{fresh, replayed, inFlight, reused, unavailable, unanswered} {
		if v.answers[a] == 0 {
			unseen = append(unseen, fmt.Sprintf("a request had the answer %q", a))
		}
	}
	return unseen
}

func TestCheckCatchesAFlaw(t *testing.T) {
	calm := func(d time.Duration) fault { return func(*fleet, int, *rand.Rand) { time.Sleep(d) } }
	busy := load{customers: 12, working: 0.1, keys: 12}
	for _, c := range []struct {
		flaw  flaw
		load  load
		fault fault
		rule  string
	}{
		{ignoresTokens, load{customers: 24, working: 1}, pauseServer(lasting), ruleOfKeys},
		{claimsInTwo, load{customers: 12, working: 1}, calm(brief), ruleOfKeys},
		{ignoresRenewals, load{customers: 12, working: 1, dawdling: 0.3}, calm(brief), ruleOfKeys},
		{swapsBlindly, load{customers: 24, working: 1}, pauseServer(lasting), ruleOfKeys},
		{forgetsFailures, busy, calm(brief), ruleOfKeys},
		{leavesClaims, busy, calm(brief), ruleOfKeys},
		{ignoresKeep, busy, calm(brief), ruleOfKeys},
		{hidesPanics, busy, calm(brief), ruleOfKeys},
		{renamesSteps, busy, calm(brief), ruleNewID},
		{neverAsks, busy, calm(brief), ruleUnasked},
	} {
		t.Run(string(c.flaw), func(t *testing.T) {
			// Whether a flaw shows in one short run is up to the scheduler.
			for round := range uint64(10) {
				v := trial{store: startRedis(t), loads: []load{c.load}, flaw: c.flaw, deck: []fault{c.fault}, faults: 1}.run(t, *seed+round)
				if i := slices.IndexFunc(v.violations, func(v violation) bool { return v.rule == c.rule }); i >= 0 {
					t.Logf("round %d caught %d of %d keys, such as %v", round+1, len(v.violations), v.keys, v.violations[i])
					return
				}
			}
			t.Errorf("no history showed that %s", c.rule)
		})
	}
}
