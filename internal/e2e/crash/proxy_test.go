package crash

import (
	"bytes"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
)

// A proxy stands between the petstore and its database or the bank, where it sees
// each message go by. That lets a test strike at an exact point of an unchanged program.
type proxy struct {
	addr string
	// Traps spring only on a connection that has carried this text.
	marker string
	trap   atomic.Pointer[trap]
}

// A trap springs on the next message from the petstore that contains text.
type trap struct {
	text string
	// spring runs instead of delivering the message. It may call deliver, and
	// the reply does not reach the petstore before spring returns.
	spring func(deliver func())
	sprung chan struct{}
}

func startProxy(t *testing.T, upstream, marker string) *proxy {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	p := &proxy{addr: listener.Addr().String(), marker: marker}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go p.relay(client, upstream)
		}
	}()
	return p
}

// on sets a trap, and returns a channel that is closed when spring has returned.
func (p *proxy) on(text string, spring func(deliver func())) <-chan struct{} {
	t := &trap{text, spring, make(chan struct{})}
	p.trap.Store(t)
	return t.sprung
}

func (p *proxy) relay(client net.Conn, upstream string) {
	defer client.Close()
	server, err := net.Dial("tcp", upstream)
	if err != nil {
		return
	}
	defer server.Close()

	replies := &valve{to: client}
	go func() {
		_, _ = io.Copy(replies, server)
		client.Close()
	}()
	buffer := make([]byte, 64<<10)
	for marked := false; ; {
		n, err := client.Read(buffer)
		if err != nil {
			return
		}
		marked = marked || bytes.Contains(buffer[:n], []byte(p.marker))
		// A failed write shows as the end of the replies.
		deliver := func() { _, _ = server.Write(buffer[:n]) }
		if t := p.trap.Load(); t != nil && marked && bytes.Contains(buffer[:n], []byte(t.text)) && p.trap.CompareAndSwap(t, nil) {
			replies.shut.Lock()
			t.spring(deliver)
			replies.shut.Unlock()
			close(t.sprung)
		} else {
			deliver()
		}
	}
}

// A valve is a writer that waits while it is shut.
type valve struct {
	to   io.Writer
	shut sync.Mutex
}

func (v *valve) Write(p []byte) (int, error) {
	v.shut.Lock()
	defer v.shut.Unlock()
	return v.to.Write(p)
}
