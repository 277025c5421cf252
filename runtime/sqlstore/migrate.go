package sqlstore

import (
	"context"
	"database/sql"
	"embed"
	"fmt"
	"io/fs"
	"strings"
)

// The nth file of a dialect in order of name brings the tables to version n, and says so in
// idempotency_migrations. A released file never changes. MySQL has no transactions for
// such changes, so every statement is safe to repeat. Each ends a line with a semicolon.
//
//go:embed migrations
var migrations embed.FS

func (d *dialect) migrations() []string {
	files, _ := fs.Glob(migrations, "migrations/"+d.name+"/*.sql") // Only a malformed pattern fails.
	return files
}

// Migrate creates the store's tables, or brings them up to date. It restores a table that
// is missing, and the version that a dump of the schema alone leaves out.
//
// Any number of instances may call it at once. If the tables are current, or newer than
// this release, it only reads, and needs no privilege to create. The SQL that it runs is in
// this package's migrations folder, for teams that use a migration tool of their own.
func (s *Store) Migrate(ctx context.Context) error {
	err := s.whileBusy(ctx, func(ctx context.Context, conn *sql.Conn) error {
		version, err := s.version(ctx, conn)
		if s.dialect.busy(err) {
			return err
		}
		// After any other error the version is 0, and what is wrong shows below.
		files := s.dialect.migrations()
		for _, name := range files[min(version, len(files)):] {
			script, err := migrations.ReadFile(name)
			if err != nil {
				return err
			}
			statements := strings.Split(strings.TrimSpace(strings.ReplaceAll(string(script), "\r", "")), ";\n")
			if err := execAll(ctx, conn, statements...); err != nil {
				return err
			}
		}
		_, err = s.version(ctx, conn)
		return err
	})
	if err != nil {
		return fmt.Errorf("sqlstore: migrating: %w", err)
	}
	if on := s.review.last.Load(); on != nil && on.unfit != nil {
		_, err = s.inspect(ctx, 0)
	}
	return s.explain(err)
}

// version returns the last migration that was applied. It fails if a table or a column is missing.
func (s *Store) version(ctx context.Context, conn *sql.Conn) (version int, err error) {
	const shapes = "SELECT store_key, claim, expires_at FROM idempotency_claims WHERE 1 = 0 UNION ALL SELECT store_key, record, expires_at FROM idempotency_records WHERE 1 = 0"
	if err := eachRow(ctx, conn, shapes, nil); err != nil {
		return 0, err
	}
	err = conn.QueryRowContext(ctx, "SELECT coalesce(max(version), 0) FROM idempotency_migrations").Scan(&version)
	return version, err
}
