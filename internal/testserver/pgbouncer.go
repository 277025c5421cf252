package testserver

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
)

const pgBouncerConfig = `[databases]
* = host=%s port=%s

[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = trust
auth_file = users.txt
pool_mode = transaction
default_pool_size = 4
server_round_robin = 1
`

// StartPgBouncer starts PgBouncer in front of the server, and returns its host and
// port. It is in transaction mode, and has up to four sessions for each database,
// which it hands out in turn.
func (p *Postgres) StartPgBouncer(t testing.TB) (addr string) {
	t.Helper()
	program, err := exec.LookPath("pgbouncer")
	if err != nil {
		// Debian keeps it off the PATH of all but root.
		if program, err = exec.LookPath("/usr/sbin/pgbouncer"); err != nil {
			missing(t, "pgbouncer")
		}
	}
	host, serverPort, err := net.SplitHostPort(p.Addr)
	must(t, err)
	dir := dataDir(t)
	must(t, give(dir, p.owner))
	write := func(name, text string) {
		path := filepath.Join(dir, name)
		must(t, os.WriteFile(path, []byte(text), 0o600))
		must(t, give(path, p.owner))
	}
	write("users.txt", `"postgres" ""`+"\n")
	onFreePort(t, func(port int) error {
		addr = loopback(port)
		write("pgbouncer.ini", fmt.Sprintf(pgBouncerConfig, host, serverPort, port))
		cmd := exec.Command(program, "pgbouncer.ini")
		cmd.Dir, cmd.SysProcAttr = dir, &syscall.SysProcAttr{Credential: p.owner}
		_, err := launch(t, cmd, "process up", syscall.SIGKILL)
		return err
	})
	return addr
}
