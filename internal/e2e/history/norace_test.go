//go:build !race

package history

const sqliteDriver, sqliteOptions = "sqlite", "&_pragma=busy_timeout(5000)"
