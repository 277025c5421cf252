package crash

import (
	"bytes"
	"net"
	"sync"
	"sync/atomic"
	"testing"
)

// An interceptor stands between the petstore and its database or the bank, where it sees
// each message go by. That lets a test strike at an exact point of an unchanged program.
// The network stays sound; package link has its faults.
type interceptor struct {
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

func intercept(t *testing.T, upstream, marker string) *interceptor {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	p := &interceptor{addr: listener.Addr().String(), marker: marker}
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
func (p *interceptor) on(text string, spring func(deliver func())) <-chan struct{} {
	t := &trap{text, spring, make(chan struct{})}
	p.trap.Store(t)
	return t.sprung
}

func (p *interceptor) relay(client net.Conn, upstream string) {
	defer client.Close()
	server, err := net.Dial("tcp", upstream)
	if err != nil {
		return
	}
	defer server.Close()

	var replies sync.Mutex // held while a trap springs
	go func() {
		defer client.Close()
		for buffer := make([]byte, 32<<10); ; {
			n, err := server.Read(buffer)
			if err != nil {
				return
			}
			replies.Lock()
			_, err = client.Write(buffer[:n])
			replies.Unlock()
			if err != nil {
				return
			}
		}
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
			replies.Lock()
			t.spring(deliver)
			replies.Unlock()
			close(t.sprung)
		} else {
			deliver()
		}
	}
}
