package sqlstore

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"
)

// scanRows is how many rows of a table, live or not, make a page of Scan.
const scanRows = 1000

// Scan is the optional method of an [idempotency.Store]. It reads a range of the primary
// keys, and with onlyClaims or for a group only that of idempotency_claims.
func (s *Store) Scan(ctx context.Context, prefix, cursor string, onlyClaims bool) (keys []string, next string, err error) {
	live := "expires_at > " + s.dialect.now
	// No text has the byte 0xff.
	page := fmt.Sprintf(" WHERE store_key >= %s AND store_key > %s AND store_key < %s ORDER BY store_key LIMIT %d", literal(prefix), literal(cursor), literal(prefix+"\xff"), scanRows)
	// Claims come first, so that a key which is completed in between is not missed.
	queries := []string{"SELECT store_key, " + live + " AND (SELECT 1 FROM idempotency_records r WHERE r.store_key = c.store_key) IS NULL FROM idempotency_claims c" + page}
	if !onlyClaims && !strings.HasSuffix(prefix, "}") {
		queries = append(queries, "SELECT store_key, "+live+" FROM idempotency_records"+page)
	}
	err = s.whileBusy(ctx, func(ctx context.Context, conn *sql.Conn) error {
		keys, next = nil, ""
		for _, query := range queries {
			var (
				key    string
				isLive bool
				rows   int
			)
			err := eachRow(ctx, conn, query, func() {
				if rows++; isLive {
					keys = append(keys, key)
				}
			}, &key, &isLive)
			if err != nil {
				return err
			}
			if rows == scanRows && (next == "" || key < next) {
				next = key
			}
		}
		return nil
	})
	if err != nil {
		return nil, "", s.explain(err)
	}
	slices.Sort(keys)
	return slices.DeleteFunc(slices.Compact(keys), func(key string) bool { return next != "" && key > next }), next, nil
}
