package crash

import (
	"database/sql"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	_ "github.com/go-sql-driver/mysql"
	_ "modernc.org/sqlite"

	"github.com/idemgen/idemgen/internal/testserver"
)

// A petShop is a shop on one kind of database, with the moments at which to kill
// there, and a way to read the ids of its pets by name.
type petShop struct {
	*shop
	killers []killer
	rows    func() map[string][]string
}

func onPostgres(s *shop) petShop { return petShop{s, killers, s.petRows} }

func onMySQL(t *testing.T, server *testserver.MySQL, program string) petShop {
	dsn := server.NewDatabase(t)
	// The store commits in the same words as a handler, but on connections of its own.
	p := intercept(t, server.Addr, "INSERT INTO pets")
	s := &shop{t: t, program: program, storeFlag: "-mysql", url: strings.Replace(dsn, server.Addr, p.addr, 1), toStore: p}
	return petShop{s, commitKillers("\x03COMMIT"), sqlPetRows(t, "mysql", dsn)}
}

// onSQLite needs a program that was built with diesOnSignal.
func onSQLite(t *testing.T, program string) petShop {
	s := &shop{t: t, program: program, storeFlag: "-sqlite", url: filepath.Join(t.TempDir(), "petstore.db")}
	on := func(signal syscall.Signal) func(*shop, *testserver.Process) <-chan struct{} {
		return func(s *shop, p *testserver.Process) <-chan struct{} {
			must(t, s.newest.Signal(signal))
			return p.Exited()
		}
	}
	killers := []killer{{"just after a commit", on(syscall.SIGUSR2)}, {"just before a commit", on(syscall.SIGUSR1)}, atRandom}
	return petShop{s, killers, sqlPetRows(t, "sqlite", s.url+"?_pragma=busy_timeout(60000)")}
}

// diesOnSignal stands in for the interceptor, since a commit to SQLite crosses no network.
// After SIGUSR1 the petstore sends itself SIGKILL just before a handler's next commit,
// and after SIGUSR2 just after it.
var diesOnSignal = edits{"sql.go": {
	{`"net/url"`, `"net/url"; "os"; "os/signal"; "syscall"`},
	{"return tx.Commit()", "dieIf(beforeCommit); defer dieIf(afterCommit); return tx.Commit()"},
	{"// database is", `
var beforeCommit, afterCommit = make(chan os.Signal, 1), make(chan os.Signal, 1)

func init() {
	signal.Notify(beforeCommit, syscall.SIGUSR1)
	signal.Notify(afterCommit, syscall.SIGUSR2)
}

func dieIf(told chan os.Signal) {
	select {
	case <-told:
		syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {}
	default:
	}
}
//`},
}}

func sqlPetRows(t *testing.T, driver, dsn string) func() map[string][]string {
	return func() map[string][]string {
		db, err := sql.Open(driver, dsn)
		must(t, err)
		defer db.Close()
		rows, err := db.QueryContext(t.Context(), `SELECT name, id FROM pets WHERE id <> 'pet_1'`)
		must(t, err)
		defer rows.Close()
		found := map[string][]string{}
		for rows.Next() {
			var key, id string
			must(t, rows.Scan(&key, &id))
			found[key] = append(found[key], id)
		}
		must(t, rows.Err())
		return found
	}
}
