package testserver

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"

	_ "github.com/go-sql-driver/mysql" // for NewDatabase
)

// MySQL is a private MariaDB server, which lets the user root in without a password.
// With IDEMGEN_MYSQL=mysql8 in the environment it is MySQL 8 instead, which `make servers`
// then installs from conda-forge. Without that build the test is skipped.
type MySQL struct {
	// Addr is the server's host and port, which a restart keeps.
	Addr string

	t            testing.TB
	process      *Process
	program, dir string
	tmp          string // its own, since a server that starts deletes the temporary tables that it finds
	args         []string
	databases    atomic.Int64
}

// StartMySQL starts a server and returns once it accepts connections. Each setting has
// the form "name=value".
func StartMySQL(t testing.TB, settings ...string) *MySQL {
	t.Helper()
	m := &MySQL{t: t, program: mysqlProgram(t), dir: dataDir(t), tmp: dataDir(t)}
	if err := m.initialize(); err != nil {
		t.Fatal(err)
	}
	onFreePort(t, func(port int) error {
		m.Addr = loopback(port)
		m.args = append(m.options(), "--bind-address=127.0.0.1", "--port="+strconv.Itoa(port), "--socket=socket", "--pid-file=pid", "--max-connections=500")
		if isMySQL8() {
			m.args = append(m.args, "--mysqlx=OFF")
		}
		for _, setting := range settings {
			m.args = append(m.args, "--"+setting)
		}
		return m.start()
	})
	m.create(t, "", "test")
	return m
}

func isMySQL8() bool { return os.Getenv("IDEMGEN_MYSQL") == "mysql8" }

// options are those that the server shares with the program that fills its directory.
func (m *MySQL) options() []string {
	options := []string{"--no-defaults", "--datadir=" + m.dir, "--tmpdir=" + m.tmp, "--innodb-log-file-size=24M"}
	if os.Geteuid() == 0 {
		options = append(options, "--user=root")
	}
	return options
}

// initialize fills the server's data directory.
func (m *MySQL) initialize() error {
	installer, options := "mariadb-install-db", []string{"--auth-root-authentication-method=normal", "--skip-test-db", "--skip-name-resolve", "--debug-no-sync"}
	if isMySQL8() {
		installer, options = m.program, []string{"--initialize-insecure"}
	}
	return fill(m.dir, m.program, options, func() error {
		install := exec.Command(installer, slices.Concat(m.options(), []string{"--innodb-flush-method=nosync"}, options)...)
		if out, err := install.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w\n%s", install.Path, err, out)
		}
		_ = os.Remove(filepath.Join(m.dir, "auto.cnf")) // MySQL 8's id, which a replica must not share
		return nil
	})
}

// DSN returns the driver's name for the database test, which starts empty.
func (m *MySQL) DSN() string { return m.dsn("test") }

// URL returns the mysql:// address of the database test.
func (m *MySQL) URL() string { return "mysql://root@" + m.Addr + "/test" }

// NewDatabase creates an empty database and returns its DSN. It is much cheaper than
// another server.
func (m *MySQL) NewDatabase(t testing.TB) string {
	t.Helper()
	name := fmt.Sprintf("test%d", m.databases.Add(1))
	m.create(t, "test", name)
	return m.dsn(name)
}

func (m *MySQL) create(t testing.TB, through, name string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	db, err := sql.Open("mysql", m.dsn(through))
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	if _, err := db.ExecContext(ctx, "CREATE DATABASE "+name); err != nil {
		t.Fatal(err)
	}
}

// Kill ends the server as a crash would.
func (m *MySQL) Kill() { m.process.Kill() }

// Restart kills the server if it is running, and starts it on the same port with
// everything that was committed.
func (m *MySQL) Restart() {
	m.t.Helper()
	m.Kill()
	if err := m.start(); err != nil {
		m.t.Fatal(err)
	}
}

func (m *MySQL) start() (err error) {
	cmd := exec.Command(m.program, m.args...)
	cmd.Dir = m.dir
	m.process, err = launch(m.t, cmd, "ready for connections", syscall.SIGKILL)
	return err
}

func (m *MySQL) dsn(database string) string { return "root@tcp(" + m.Addr + ")/" + database }

func mysqlProgram(t testing.TB) string {
	t.Helper()
	if isMySQL8() {
		program, err := exec.LookPath(filepath.Join(os.Getenv("HOME"), ".cache", "idemgen", "mysql", "bin", "mysqld"))
		if err != nil {
			skip(t, "MySQL 8 is not installed; with micromamba, `IDEMGEN_MYSQL=mysql8 make servers` installs it")
		}
		return program
	}
	for _, name := range []string{"mariadbd", "/usr/sbin/mariadbd"} {
		if program, err := exec.LookPath(name); err == nil {
			return program
		}
	}
	missing(t, "mariadbd")
	return ""
}
