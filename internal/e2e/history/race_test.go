//go:build race

package history

import _ "github.com/mattn/go-sqlite3"

// The race detector slows the SQLite that is written in Go until one transaction can outlast
// a call's timeout. It leaves the one in C alone.
const sqliteDriver, sqliteOptions = "sqlite3", "&_busy_timeout=5000"
