//go:build cgo

// Package sqlite_test runs the SQLite store on the driver that needs cgo.
package sqlite_test

import (
	"testing"

	_ "github.com/mattn/go-sqlite3"

	"github.com/idemgen/idemgen/internal/sqltest"
	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/storetest"
)

var mattn = sqltest.SQLite("sqlite3", "_journal_mode=WAL&_busy_timeout=10000")

func TestTakesEffectExactlyOnce(t *testing.T) { sqltest.ExactlyOnce(t, mattn) }
func TestSharesOneWriteLock(t *testing.T)     { sqltest.OneWriter(t, mattn) }
func TestKeepsTheContract(t *testing.T)       { storetest.Run(t, mattn.Open(t, idempotency.Config{}).Store) }
