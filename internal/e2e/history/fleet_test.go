package history

import (
	"math/rand/v2"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/idemgen/idemgen/internal/e2e/faults/link"
	"github.com/idemgen/idemgen/internal/e2e/faults/node"
)

const (
	fleetSize = 3
	sharded   = 1 // the server to which the store is two shards
)

// A server is one life of a server process.
type server struct {
	*node.Node
	journal string
	started instant
	killed  bool

	silences []span // read from the journal
}

// A fleet is three servers, each with a network of its own to one store, unless that is a file.
type fleet struct {
	t     *testing.T
	flaw  flaw
	store database
	links []*link.Link
	shard *link.Link // to the second shard, and then through its server's network
	live  [fleetSize]atomic.Pointer[server]
	crowd *crowd

	servers   []*server
	losses    []span // when the store lost its data
	overloads []span
	outages   []span // when the store answered reads, and took no server's writes
}

func startFleet(t *testing.T, store database, flaw flaw) *fleet {
	f := &fleet{t: t, flaw: flaw, store: store}
	for i := range fleetSize {
		if store.addr != "" {
			f.links = append(f.links, link.Start(t, store.addr))
			if i == sharded {
				f.shard = link.Start(t, f.links[i].Addr)
			}
		}
		f.start(i)
	}
	return f
}

// waits is each server's Config.Wait. Most clients hang up before the longest ends.
var waits = [fleetSize]time.Duration{0, 50 * time.Millisecond, lease}

func (f *fleet) start(i int) {
	s := &server{journal: filepath.Join(f.t.TempDir(), "journal"), started: now()}
	through := func(l *link.Link) string { return strings.Replace(f.store.url, f.store.addr, l.Addr, 1) }
	own := settings{Store: f.store.url, Wait: waits[i], Journal: s.journal, Flaw: f.flaw}
	if f.links != nil {
		own.Store = through(f.links[i])
	}
	if f.shard != nil && i == sharded {
		own.Shard = through(f.shard)
	}
	s.Node = node.Start(f.t, own)
	f.servers = append(f.servers, s)
	f.live[i].Store(s)
}

func (f *fleet) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

// A fault strikes the store, or the server i or its network, and returns when it is
// over.
type fault func(f *fleet, i int, random *rand.Rand)

const (
	brief   = lease / 8     // too short for a claim to lapse
	lasting = lease * 3 / 2 // long enough for a retry to take over
)

// commonFaults suit any store that is a server.
var commonFaults = []fault{
	killServer,
	pauseServer(brief), pauseServer(lasting),
	cutNetwork(brief), cutNetwork(lasting),
	loseReplies, delayReplies,
	overload, distantStore, slowShard, finishTogether,
}

func killServer(f *fleet, i int, _ *rand.Rand) {
	s := f.live[i].Load()
	s.killed = true
	s.Kill()
	f.start(i)
}

func pauseServer(d time.Duration) fault {
	return func(f *fleet, i int, _ *rand.Rand) {
		s := f.live[i].Load()
		s.Pause()
		defer s.Resume()
		time.Sleep(d)
	}
}

func cutNetwork(d time.Duration) fault {
	return func(f *fleet, i int, _ *rand.Rand) {
		defer f.links[i].Cut()()
		time.Sleep(d)
	}
}

func loseReplies(f *fleet, i int, random *rand.Rand) {
	for range 10 {
		f.links[i].LoseReplies(1 + random.IntN(6))
		time.Sleep(brief / 5)
	}
}

func delayReplies(f *fleet, i int, random *rand.Rand) {
	f.links[i].DelayReplies(between(random, storeTimeout/4, storeTimeout*5/4))
	defer f.links[i].DelayReplies(0)
	time.Sleep(2 * brief)
}

// overload narrows every network to about a hundred calls a second, and brings many
// more customers. It excuses no lost claim: that is just enough for the renewals of the
// handlers that are running.
func overload(f *fleet, _ int, random *rand.Rand) {
	defer f.overloadedSince(now())
	defer f.crowd.admit(load{customers: 64, working: 0.5, dawdling: 0.05}, random.Uint64())()
	f.narrow(50_000, 2*lease, f.links...)
}

// narrow lets each network carry so many bytes a second for d. It gets there in two steps.
// In one, the calls that a busy server has already sent would fill the network for this short
// lease. No guard can take those back, and claims lapse behind them as in an outage.
func (f *fleet) narrow(bytesPerSecond int, d time.Duration, networks ...*link.Link) {
	set := func(bytesPerSecond int) {
		for _, network := range networks {
			network.Throttle(bytesPerSecond * f.store.bulk)
		}
	}
	defer set(0)
	set(5 * bytesPerSecond)
	time.Sleep(2 * brief)
	set(bytesPerSecond)
	time.Sleep(d)
}

func (f *fleet) overloadedSince(from instant) { f.overloads = append(f.overloads, span{from, now()}) }

// outageSince notes that no server could write. Like any silence, a short one excuses nothing.
func (f *fleet) outageSince(from instant) {
	if to := now(); to-from >= minSilence {
		f.outages = append(f.outages, span{from, to})
	}
}

// farthest leaves a call the time to open its connection.
const farthest = storeTimeout / 5

// moveAway puts the store some way from every server.
func (f *fleet) moveAway(random *rand.Rand) (moveBack func()) {
	if f.links == nil {
		return func() {}
	}
	set := func(distance time.Duration) {
		for _, network := range f.links {
			network.DelayReplies(distance)
		}
	}
	set(between(random, f.store.farthest/2, f.store.farthest))
	return func() { set(0) }
}

// distantStore excuses nothing, not even a late undoing. Its customers' handlers need
// their claims renewed.
func distantStore(f *fleet, _ int, random *rand.Rand) {
	defer f.moveAway(random)()
	defer f.crowd.admit(load{customers: 16, working: 1, dawdling: 0.1}, random.Uint64())()
	time.Sleep(lease)
}

// slowShard is an overload of one shard, which is also distant. Its network still carries
// the renewals of the handlers that are running.
func slowShard(f *fleet, _ int, random *rand.Rand) {
	defer f.overloadedSince(now())
	f.shard.DelayReplies(f.store.farthest)
	defer f.shard.DelayReplies(0)
	defer f.crowd.admit(load{customers: 48, working: 0.5, dawdling: 0.05}, random.Uint64())()
	f.narrow(60_000, lease, f.shard)
}

// finishTogether has many handlers end in one instant, at a distant store. As in
// any overload, a record may wait for its turn, and its key stays held.
func finishTogether(f *fleet, _ int, random *rand.Rand) {
	defer f.overloadedSince(now())
	defer f.moveAway(random)()
	customers := 90 // which the race detector leaves the time for
	if *requests > 0 {
		customers = 300
	}
	f.crowd.rush(load{customers: customers, until: now() + lease/2}, lease/3, random.Uint64())
}

func between(random *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(random.Int64N(int64(most-least)))
}
