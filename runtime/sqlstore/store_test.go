package sqlstore_test

import (
	"database/sql"
	"path/filepath"
	"testing"

	_ "modernc.org/sqlite"

	"github.com/idemgen/idemgen/internal/testserver"
	"github.com/idemgen/idemgen/runtime/sqlstore"
	"github.com/idemgen/idemgen/runtime/storetest"
)

func TestStoresKeepTheContract(t *testing.T) {
	for _, driver := range []string{"mysql", "sqlite"} {
		t.Run(driver, func(t *testing.T) {
			t.Parallel()
			dsn, newStore := filepath.Join(t.TempDir(), "db")+"?_pragma=journal_mode(WAL)", sqlstore.NewSQLite
			if driver == "mysql" {
				dsn, newStore = testserver.StartMySQL(t).DSN(), sqlstore.NewMySQL
			}
			db, err := sql.Open(driver, dsn)
			if err != nil {
				t.Fatal(err)
			}
			defer db.Close()
			db.SetMaxOpenConns(16)
			db.SetMaxIdleConns(16)
			store := newStore(db)
			if err := store.Migrate(t.Context()); err != nil {
				t.Fatal(err)
			}
			if err := store.Check(t.Context()); err != nil {
				t.Fatal(err)
			}
			storetest.Run(t, store)
		})
	}
}
