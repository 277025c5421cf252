// Package link puts toxiproxy between a client and a server, so that a test can
// lose a reply, delay a command, or narrow or cut the network.
//
// Toxiproxy's own toxics act by the clock. The one here acts on what it sees and
// when it is told, which a loaded machine does not upset.
package link

import (
	"bytes"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	toxiproxy "github.com/Shopify/toxiproxy/v2"
	"github.com/Shopify/toxiproxy/v2/toxics"
	"github.com/rs/zerolog"
)

func init() { toxics.Register("valve", new(valve)) }

// A Link is the network between some clients and one server.
type Link struct {
	// Addr is the address that clients dial.
	Addr string

	ended       <-chan struct{}
	connections atomic.Int64

	mu      sync.Mutex
	trap    *Trap
	lose    int           // how many replies are still to be lost
	latency time.Duration // of each reply
	perByte time.Duration // of each command
	free    time.Time     // when the commands so far will have passed
	healed  chan struct{} // not nil while the link is cut
}

// Start returns a sound link to the server at addr.
func Start(t testing.TB, addr string) *Link {
	t.Helper()
	l := &Link{ended: t.Context().Done()}
	server := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	proxy := toxiproxy.NewProxy(server, "link", "127.0.0.1:0", addr)
	for stream, v := range map[string]valve{
		"upstream":   {pass: l.passCommand, opened: func() { l.connections.Add(1) }},
		"downstream": {pass: l.passReply, opened: func() {}},
	} {
		toxic, err := proxy.Toxics.AddToxicJson(strings.NewReader(fmt.Sprintf(`{"type": "valve", "stream": %q}`, stream)))
		if err != nil {
			t.Fatal(err)
		}
		*toxic.Toxic.(*valve) = v
	}
	if err := proxy.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(proxy.Stop)
	l.Addr = proxy.Listen
	return l
}

// A Trap waits for one command at the head of a pipeline. The store may send scripts of its
// own behind any other, depending on the clock.
type Trap struct {
	// Sprung is closed when the command has reached the link.
	Sprung chan struct{}

	command    *regexp.Regexp
	released   chan struct{}
	losesReply bool
}

// Hold stops the next command with this name, such as "set", until the trap is
// released. Other connections are not held up.
func (l *Link) Hold(command string) *Trap { return l.set(command, false) }

// Release lets the command go on to the server, even if its client is gone.
func (t *Trap) Release() { close(t.released) }

// LoseReplyTo lets the next command with this name through, and closes its
// connection in place of the reply. No other command may be on its way.
func (l *Link) LoseReplyTo(command string) *Trap {
	trap := l.set(command, true)
	trap.Release()
	return trap
}

func (l *Link) set(command string, losesReply bool) *Trap {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.trap = &Trap{
		Sprung:     make(chan struct{}),
		command:    regexp.MustCompile(`^\*\d+\r\n\$\d+\r\n` + command + `\r\n`),
		released:   make(chan struct{}),
		losesReply: losesReply,
	}
	return l.trap
}

// LoseReplies closes a connection in place of each of the next n replies.
func (l *Link) LoseReplies(n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lose = n
}

// DelayReplies makes every reply late by latency.
func (l *Link) DelayReplies(latency time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.latency = latency
}

// Urgent marks a command of the test's own, which shows whether the link is sound.
const Urgent = "link:urgent"

// Throttle lets all connections together send so many bytes a second to the server,
// or any number if it is 0. Unlike latency, that bounds a client that batches its calls.
// A command that contains [Urgent] does not queue.
func (l *Link) Throttle(bytesPerSecond int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.perByte = 0; bytesPerSecond > 0 {
		l.perByte = time.Second / time.Duration(bytesPerSecond)
	}
}

// Connections returns how many connections have been opened.
func (l *Link) Connections() int { return int(l.connections.Load()) }

// Cut stops all traffic. As in a real partition, connections stay open, and what
// was sent meanwhile arrives after heal.
func (l *Link) Cut() (heal func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.healed = make(chan struct{})
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		close(l.healed)
		l.healed = nil
	}
}

func (l *Link) passCommand(data []byte, _ time.Time) bool {
	l.mu.Lock()
	gate := l.healed
	if trap := l.trap; trap != nil && trap.command.Match(data) {
		l.trap, gate = nil, trap.released
		if trap.losesReply {
			l.lose++
		}
		close(trap.Sprung)
	}
	var queued time.Duration
	if l.perByte > 0 && !bytes.Contains(data, []byte(Urgent)) {
		queued = max(time.Until(l.free), 0) + time.Duration(len(data))*l.perByte
		l.free = time.Now().Add(queued)
	}
	l.mu.Unlock()
	time.Sleep(queued)
	return l.await(gate)
}

func (l *Link) passReply(_ []byte, arrived time.Time) bool {
	l.mu.Lock()
	gate, latency, lost := l.healed, l.latency, l.lose > 0
	l.lose = max(l.lose-1, 0)
	l.mu.Unlock()
	time.Sleep(latency - time.Since(arrived))
	return !lost && l.await(gate)
}

// await reports whether gate, if there is one, opened before the test ended.
func (l *Link) await(gate chan struct{}) bool {
	if gate == nil {
		return true
	}
	select {
	case <-gate:
		return true
	case <-l.ended:
		return false
	}
}

// A valve is a toxic that asks before it passes data on, and closes the
// connection if the answer is no.
type valve struct {
	opened func()
	pass   func(data []byte, arrived time.Time) bool
}

// GetBufferSize lets data arrive while earlier data waits, so that delays do not add up.
func (*valve) GetBufferSize() int { return 64 }

func (v *valve) Pipe(stub *toxics.ToxicStub) {
	v.opened()
	for chunk := range stub.Input {
		if !stub.Closed() && v.pass(chunk.Data, chunk.Timestamp) {
			stub.Output <- chunk
		} else {
			stub.Close()
		}
	}
	stub.Close()
}
