// Package testserver starts private Redis, Postgres, PgBouncer and MySQL servers for tests
// and benchmarks. Each listens on loopback, on a port of its own, and ends with the
// test that started it, even if the test's process is killed.
//
// A test whose server is not installed is skipped, unless the environment has
// IDEMGEN_REQUIRE_SERVERS=1, which makes it fail. Under -short, every test that
// starts a server is skipped. The package needs a Unix system.
package testserver

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// patience bounds each wait for a process. It is reached only by a hang.
const patience = 2 * time.Minute

var errExited = errors.New("exited before it was ready")

// A Process is a program that runs until it is stopped or its test ends.
type Process struct {
	cmd    *exec.Cmd
	kill   syscall.Signal
	output *output
	exited chan struct{}
}

// StartProcess starts cmd and returns once its standard output or error
// contains ready. It takes over both streams.
func StartProcess(t testing.TB, cmd *exec.Cmd, ready string) *Process {
	t.Helper()
	p, err := launch(t, cmd, ready, syscall.SIGKILL)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// launch is [StartProcess] for callers that try again after [errExited]. The
// signal kill must end the program at once.
func launch(t testing.TB, cmd *exec.Cmd, ready string, kill syscall.Signal) (*Process, error) {
	p := &Process{
		cmd:    cmd,
		kill:   kill,
		output: &output{awaited: ready, seen: make(chan struct{})},
		exited: make(chan struct{}),
	}
	cmd.Stdout, cmd.Stderr = p.output, p.output
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	dismiss, err := whenOrphaned(`kill -"$1" "$2"; kill -CONT "$2"`, strconv.Itoa(int(kill)), strconv.Itoa(cmd.Process.Pid))
	if err != nil {
		return nil, errors.Join(err, cmd.Process.Kill(), cmd.Wait())
	}
	go func() {
		_ = cmd.Wait() // Tests end servers by signal, so the status says nothing.
		dismiss()
		close(p.exited)
	}()
	t.Cleanup(p.Kill)

	select {
	case <-p.output.seen:
		return p, nil
	case <-p.exited:
		return nil, fmt.Errorf("%s %w:\n%s", cmd.Path, errExited, p.Output())
	case <-time.After(patience):
		return nil, fmt.Errorf("%s did not print %q in %v:\n%s", cmd.Path, ready, patience, p.Output())
	}
}

// Stop asks the process to shut down with SIGTERM, and waits until it has.
func (p *Process) Stop() { p.end(syscall.SIGTERM) }

// Kill ends the process as a crash would, and waits until it is gone.
func (p *Process) Kill() { p.end(p.kill) }

// Pause freezes the process. Its port still accepts connections, and nothing
// answers on them.
func (p *Process) Pause() {
	p.signal(syscall.SIGSTOP)
	// Its threads run on until the one that took the signal has had a turn.
	for p.hasRunningThread() {
		time.Sleep(time.Millisecond)
	}
}

// hasRunningThread reports whether Linux lists a thread that is neither stopped nor dead.
func (p *Process) hasRunningThread() bool {
	files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", p.cmd.Process.Pid))
	return slices.ContainsFunc(files, func(file string) bool {
		stat, err := os.ReadFile(file) // pid (name) state ...
		return err == nil && !strings.ContainsAny(string(stat[bytes.LastIndexByte(stat, ')')+1:][:2]), "TtZX")
	})
}

// Resume continues a paused process.
func (p *Process) Resume() { p.signal(syscall.SIGCONT) }

// Exited is closed when the process has ended.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Output returns what the process has printed so far.
func (p *Process) Output() string { return p.output.String() }

func (p *Process) end(sig syscall.Signal) {
	p.signal(sig)
	p.Resume()
	select {
	case <-p.exited:
	case <-time.After(patience):
		p.signal(syscall.SIGKILL)
		<-p.exited
	}
}

func (p *Process) signal(sig syscall.Signal) {
	_ = p.cmd.Process.Signal(sig) // It fails only if the process has ended.
}

// whenOrphaned runs a shell script if this process dies before calling dismiss.
// The shell waits for the end of a pipe that only this process holds open, and
// has a process group of its own so that Ctrl-C does not reach it.
func whenOrphaned(script string, args ...string) (dismiss func(), err error) {
	shell := exec.Command("/bin/sh", append([]string{"-c", "read -r _; " + script, "watchdog"}, args...)...)
	shell.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if _, err := shell.StdinPipe(); err != nil {
		return nil, err
	}
	if err := shell.Start(); err != nil {
		return nil, err
	}
	return func() {
		_ = shell.Process.Kill()
		_ = shell.Wait()
	}, nil
}

// output collects what a process prints, and closes seen when awaited appears.
type output struct {
	awaited string
	seen    chan struct{}

	mu    sync.Mutex
	text  bytes.Buffer
	found bool
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.text.Write(p)
	if !o.found && strings.Contains(o.text.String(), o.awaited) {
		o.found = true
		close(o.seen)
	}
	return len(p), nil
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// FreePort returns a loopback port on which nothing listens. It lies below the
// ports that systems give to outgoing connections, so none of those takes it
// while its server is down. So does the port 10,000 above it, which a Redis
// Cluster node also uses.
//
// Until t ends, no other test gets the port, in any process: the clients of a
// server that was killed would reach that test's. The UDP port of the same number
// serves as the lock.
func FreePort(t testing.TB) int {
	t.Helper()
	var err error
	for range 100 {
		port := 12000 + rand.IntN(10000)
		var lock net.PacketConn
		if lock, err = net.ListenPacket("udp", loopback(port)); err != nil {
			continue
		}
		t.Cleanup(func() { lock.Close() })
		var listener net.Listener
		if listener, err = net.Listen("tcp", loopback(port)); err == nil {
			listener.Close()
			return port
		}
	}
	t.Fatalf("no free port: %v", err)
	return 0
}

// onFreePort calls start with a free port, and again with another if the server
// exits, since some other process may have taken the port first.
func onFreePort(t testing.TB, start func(port int) error) {
	t.Helper()
	err := start(FreePort(t))
	for retries := 2; retries > 0 && errors.Is(err, errExited); retries-- {
		err = start(FreePort(t))
	}
	if err != nil {
		t.Fatal(err)
	}
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

// missing skips or fails a test whose server is not installed.
func missing(t testing.TB, program string) {
	t.Helper()
	message := program + " is not installed; `make servers` installs it"
	if os.Getenv("IDEMGEN_REQUIRE_SERVERS") == "1" {
		t.Fatal(message)
	}
	skip(t, message)
}

func skip(t testing.TB, message string) {
	t.Helper()
	// Without -v, go test shows no reason for a skip.
	fmt.Fprintf(os.Stderr, "SKIP %s: %s\n", t.Name(), message)
	t.Skip(message)
}
