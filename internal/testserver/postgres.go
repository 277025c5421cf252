package testserver

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"
)

// Postgres is a private Postgres server, which lets the user postgres in
// without a password. It does not wait for the disk, so its commits survive its
// own crash but not the machine's.
type Postgres struct {
	// Addr is the server's host and port, which a restart keeps.
	Addr string

	t         testing.TB
	process   *Process
	bin, dir  string
	owner     *syscall.Credential
	args      []string
	databases atomic.Int64
}

// StartPostgres starts a server and returns once it accepts connections. Each
// setting has the form "name=value".
func StartPostgres(t testing.TB, settings ...string) *Postgres {
	t.Helper()
	p := &Postgres{t: t, bin: postgresBin(t), dir: dataDir(t)}
	if os.Geteuid() == 0 {
		p.owner = nobody(t)
	}
	if err := p.initialize(); err != nil {
		t.Fatal(err)
	}
	onFreePort(t, func(port int) error {
		p.Addr = loopback(port)
		p.args = []string{"-h", "127.0.0.1", "-p", strconv.Itoa(port), "-c", "unix_socket_directories=", "-c", "fsync=off", "-c", "full_page_writes=off"}
		for _, setting := range settings {
			p.args = append(p.args, "-c", setting)
		}
		return p.start()
	})
	return p
}

// initialize fills the server's data directory.
func (p *Postgres) initialize() error {
	options := []string{"--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"}
	err := fill(p.dir, p.Program("postgres"), options, func() error {
		if err := give(p.dir, p.owner); err != nil {
			return err
		}
		if out, err := p.command("initdb", options...).CombinedOutput(); err != nil {
			return fmt.Errorf("initdb: %w\n%s", err, out)
		}
		return nil
	})
	return errors.Join(err, give(p.dir, p.owner))
}

// URL returns the connection string of the database postgres.
func (p *Postgres) URL() string { return p.url("postgres") }

// NewDatabase creates an empty database and returns its connection string. It
// is much cheaper than another server.
func (p *Postgres) NewDatabase(t testing.TB) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	conn, err := pgx.Connect(ctx, p.URL())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close(ctx)
	name := fmt.Sprintf("test%d", p.databases.Add(1))
	if _, err := conn.Exec(ctx, "CREATE DATABASE "+name); err != nil {
		t.Fatal(err)
	}
	return p.url(name)
}

// Program returns the path of a program that came with the server, such as psql.
func (p *Postgres) Program(name string) string { return filepath.Join(p.bin, name) }

// Kill ends the server without a checkpoint, as a crash would.
func (p *Postgres) Kill() { p.process.Kill() }

// Restart kills the server if it is running, and starts it on the same port
// with everything that was committed.
func (p *Postgres) Restart() {
	p.t.Helper()
	p.Kill()
	if err := p.start(); err != nil {
		p.t.Fatal(err)
	}
}

func (p *Postgres) start() (err error) {
	// SIGKILL would leave the server's child processes and shared memory behind.
	p.process, err = launch(p.t, p.command("postgres", p.args...), "database system is ready to accept connections", syscall.SIGQUIT)
	return err
}

func (p *Postgres) url(database string) string {
	return "postgres://postgres@" + p.Addr + "/" + database + "?sslmode=disable"
}

func (p *Postgres) command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(p.Program(name), append([]string{"-D", p.dir}, args...)...)
	cmd.Dir = p.dir
	cmd.Env = append(os.Environ(), "LC_ALL=C")
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: p.owner}
	return cmd
}

// postgresBin returns the directory of the server's programs, which Debian
// keeps off the PATH.
func postgresBin(t testing.TB) string {
	t.Helper()
	initdb, err := exec.LookPath("initdb")
	if err != nil {
		installed, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
		if len(installed) == 0 {
			missing(t, "postgres")
		}
		initdb = installed[len(installed)-1]
	}
	if initdb, err = filepath.EvalSymlinks(initdb); err != nil {
		t.Fatal(err)
	}
	return filepath.Dir(initdb)
}

// nobody returns the user to run as instead of root, whom Postgres refuses.
func nobody(t testing.TB) *syscall.Credential {
	t.Helper()
	account, err := user.Lookup("nobody")
	if err != nil {
		t.Fatal(err)
	}
	var owner syscall.Credential
	if _, err := fmt.Sscan(account.Uid+" "+account.Gid, &owner.Uid, &owner.Gid); err != nil {
		t.Fatal(err)
	}
	return &owner
}
