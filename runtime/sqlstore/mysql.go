package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/idemgen/idemgen/runtime/internal/storage"
)

// The codes of MySQL's errors.
const (
	recordChanged = 1020 // since the snapshot, on MariaDB
	noDatabase    = 1046
	nullValue     = 1048
	duplicateKey  = 1062
	tableDenied   = 1142
	columnDenied  = 1143
	noSuchTable   = 1146
	lockTimeout   = 1205
	deadlock      = 1213
	readOnly      = 1290
	noSavepoint   = 1305
	statementLog  = 1665
	readOnlyTx    = 1792
	lockNoWait    = 3572
)

const (
	// mysqlNow does not depend on the session's time zone.
	mysqlNow = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))"

	// The server ends the transaction of a store that is frozen or cut off after
	// wait_timeout, which is the shortest there is, and so frees its keys for their owners' renewals.
	limitSession = `SET @idempotency_idle = @@SESSION.wait_timeout, @idempotency_lock = @@SESSION.innodb_lock_wait_timeout,
		@idempotency_send = @@SESSION.net_write_timeout, SESSION net_write_timeout = 1,
		SESSION wait_timeout = 1, SESSION innodb_lock_wait_timeout = 1`
	restoreSession = `SET SESSION wait_timeout = @idempotency_idle, SESSION innodb_lock_wait_timeout = @idempotency_lock,
		SESSION net_write_timeout = @idempotency_send`

	toPrimary = "connect to the primary rather than a replica, in a session that is not read-only"
)

// In MySQL, a key's row in idempotency_claims is the stores' lock on that key. A handler's
// transaction holds only the row in idempotency_records, which is how a store sees that a
// record is pending. The store's own transactions are READ COMMITTED, and lock no gaps.
var mysql = dialect{
	name:    "mysql",
	now:     mysqlNow,
	inspect: inspectMySQL,

	begin: func(ctx context.Context, conn *sql.Conn) ([]string, error) {
		err := execAll(ctx, conn, limitSession, "SET TRANSACTION ISOLATION LEVEL READ COMMITTED", "START TRANSACTION")
		if err != nil {
			discard(conn)
		}
		return []string{restoreSession}, err
	},
	commit:   "COMMIT AND NO CHAIN NO RELEASE",
	rollback: "ROLLBACK AND NO CHAIN NO RELEASE",

	lock: lockMySQLKeys,
	// Left to itself, MySQL reads a small table whole, and meets the locks on other keys.
	selectRows: func(columns, table string, keys []string, lock string) string {
		return "(SELECT " + columns + " FROM " + table + " FORCE INDEX (PRIMARY)" + whereKeys(keys) + lock + ")"
	},
	deleteRows: func(table string, keys []string) string {
		return "DELETE " + table + " FROM " + table + " FORCE INDEX (PRIMARY)" + whereKeys(keys)
	},
	insertRecord: insertMySQLRecord,

	busy: func(err error) bool {
		code := mysqlCode(err)
		return code == lockTimeout || code == lockNoWait || code == deadlock || code == duplicateKey || code == recordChanged
	},
	remedy: func(err error) string {
		switch mysqlCode(err) {
		case noDatabase, noSuchTable:
			return "call Migrate, and check that the DSN names the database of the store's tables"
		case tableDenied, columnDenied:
			return "call Migrate if the tables are missing, and GRANT SELECT, INSERT, UPDATE, DELETE on idempotency_claims and idempotency_records to the connection's user"
		case readOnly, readOnlyTx:
			return toPrimary
		case statementLog:
			return "set binlog_format to ROW or MIXED"
		}
		return ""
	},
}

// lockMySQLKeys fails rather than wait for a key that is held. Its holder may be a frozen
// process, and the batch would hold up the renewals of every other key. Only an insert can
// wait, for at most a second, if its row has appeared since it was found absent.
func lockMySQLKeys(ctx context.Context, conn *sql.Conn, commands []command) error {
	var tried []string
	for _, c := range commands {
		if c.verb != verbClaim || len(commands) == 1 { // A claim comes to a batch from a read.
			tried = append(tried, c.key)
		}
	}
	held := map[string]bool{}
	if tried != nil {
		var key string
		query := "SELECT store_key FROM idempotency_claims FORCE INDEX (PRIMARY)" + whereKeys(tried) + " FOR UPDATE NOWAIT"
		if err := eachRow(ctx, conn, query, func() { held[key] = true }, &key); err != nil {
			return err
		}
	}
	// Two stores insert in one order.
	commands = slices.SortedStableFunc(slices.Values(commands), func(a, b command) int { return strings.Compare(a.key, b.key) })
	var absent changes
	for _, c := range commands {
		switch {
		case held[c.key]:
		case c.verb == verbClaim && len(commands) > 1: // Its row is its lock. Beside a record it never counts.
			absent.add(c.key, row{value: c.value, left: min(c.lifetime, century), changed: true}, mysqlNow)
		default:
			absent.rows = append(absent.rows, "("+literal(c.key)+", '', 0)")
		}
		held[c.key] = true
	}
	if absent.rows == nil {
		return nil
	}
	_, err := conn.ExecContext(ctx, "INSERT INTO idempotency_claims (store_key, claim, expires_at) VALUES "+strings.Join(absent.rows, ", ")+
		" ON DUPLICATE KEY UPDATE expires_at = expires_at", absent.values...)
	return err
}

// mysqlCode returns the number in an error of the server, which the driver prints as
// "Error 1062 (23000): …", or else 0.
func mysqlCode(err error) (code int) {
	if err == nil {
		return 0
	}
	if _, rest, ok := strings.Cut(err.Error(), "Error "); ok {
		_, _ = fmt.Sscanf(rest, "%d", &code) // Anything else leaves 0.
	}
	return code
}

// insertMySQLRecord begins with a plain insert, which locks no gap, and whose outcome does
// not depend on how the driver counts rows.
func insertMySQLRecord(ctx context.Context, tx *sql.Tx, on *setUp, c command) (inserted bool, err error) {
	// After a deadlock the session goes on without a transaction, and would commit the record alone.
	valid := on.identitySQL + " = " + literal(on.identity)
	if on.mariaDB {
		valid += " AND @@in_transaction"
	} else if err := requireTransaction(ctx, tx); err != nil {
		return false, err
	}
	key, expiry := literal(c.key), fmt.Sprintf("%s + %d", mysqlNow, c.lifetime.Microseconds())
	// One row with a null is an error in every sql_mode.
	_, err = tx.ExecContext(ctx, "INSERT INTO idempotency_records (store_key, record, expires_at) VALUES ("+key+", ?, IF("+valid+", "+expiry+", NULL))", storage.Hide(c.value))
	switch mysqlCode(err) {
	case nullValue, noSuchTable, noDatabase:
		if err := requireTransaction(ctx, tx); err != nil {
			return false, err
		}
		return false, errOtherTables
	case duplicateKey:
		result, err := tx.ExecContext(ctx, "UPDATE idempotency_records SET record = ?, expires_at = "+expiry+" WHERE store_key = "+key+" AND expires_at <= "+mysqlNow, storage.Hide(c.value))
		return changedRow(result, err)
	}
	return err == nil, err
}

func changedRow(result sql.Result, err error) (bool, error) {
	if err != nil {
		return false, err
	}
	rows, err := result.RowsAffected()
	return rows > 0, err
}

// requireTransaction relies on a savepoint's ending with its transaction.
func requireTransaction(ctx context.Context, tx *sql.Tx) error {
	_, err := tx.ExecContext(ctx, "SAVEPOINT idempotency_record")
	if err == nil {
		_, err = tx.ExecContext(ctx, "RELEASE SAVEPOINT idempotency_record")
	}
	if mysqlCode(err) == noSavepoint {
		return errEnded
	}
	return err
}

func inspectMySQL(ctx context.Context, conn *sql.Conn) (*setUp, error) {
	const query = `SHOW SESSION VARIABLES WHERE Variable_name IN ('version', 'server_uuid', 'server_uid',
		'read_only', 'innodb_read_only', 'autocommit', 'innodb_flush_log_at_trx_commit', 'max_allowed_packet')`
	var name, value string
	settings := map[string]string{}
	if err := eachRow(ctx, conn, query, func() { settings[name] = value }, &name, &value); err != nil {
		return nil, err
	}
	on := &setUp{mariaDB: strings.Contains(settings["version"], "MariaDB"), shareLock: " FOR SHARE NOWAIT"}
	if on.mariaDB {
		on.shareLock = " LOCK IN SHARE MODE NOWAIT"
	}
	parts := "HEX(DATABASE()), HEX(@@hostname), @@port, @@server_id"
	for _, name := range []string{"server_uuid", "server_uid"} {
		if settings[name] != "" {
			parts += ", HEX(@@" + name + ")"
		}
	}
	// The detour through a known character set makes the bytes the same in every session.
	on.identitySQL = "CAST(CONVERT(CONCAT_WS(' ', " + parts + ") USING ascii) AS BINARY)"
	if err := conn.QueryRowContext(ctx, "SELECT "+on.identitySQL+", @@max_allowed_packet").Scan(&on.identity, &on.maxPacket); err != nil {
		return nil, err
	}

	switch flush := settings["innodb_flush_log_at_trx_commit"]; {
	case settings["read_only"] != "OFF" || settings["innodb_read_only"] == "ON":
		on.unfit = errors.New("the server is read-only; " + toPrimary)
		discard(conn) // After a failover, a new connection may reach the new primary.
	case settings["autocommit"] != "ON":
		on.unfit = errors.New("autocommit is off, so the store's reads would keep their locks; add autocommit=1 to the DSN")
		discard(conn)
	case flush == "0" || flush == "2":
		on.unfit = fmt.Errorf("innodb_flush_log_at_trx_commit is %s, so a crash can lose the newest keys; set it to 1", flush)
	default:
		// Only what the server has answered is a verdict on the tables.
		var err error
		if on.unfit, err = inspectMySQLTables(ctx, conn); mysqlCode(err) == 0 && err != nil {
			return nil, err
		} else if err != nil {
			on.unfit = err
		}
	}
	return on, nil
}

func inspectMySQLTables(ctx context.Context, conn *sql.Conn) (unfit, err error) {
	// These need each privilege, and touch no row.
	for _, table := range []string{claimsTable, recordsTable} {
		err := execAll(ctx, conn,
			"INSERT INTO "+table+" SELECT * FROM "+table+" WHERE 1 = 0",
			"UPDATE "+table+" SET expires_at = 0 WHERE store_key = '' AND 1 = 0",
			"DELETE FROM "+table+" WHERE store_key = '' AND 1 = 0")
		if err != nil {
			return nil, err
		}
	}
	const ours = " WHERE table_schema = DATABASE() AND table_name IN ('idempotency_claims', 'idempotency_records')"
	var table, found string
	err = eachRow(ctx, conn, "SELECT table_name, coalesce(engine, 'none') FROM information_schema.tables"+ours, func() {
		if found != "InnoDB" {
			unfit = fmt.Errorf("%[1]s has the engine %[2]s, and the store needs InnoDB's transactions; run ALTER TABLE %[1]s ENGINE = InnoDB", table, found)
		}
	}, &table, &found)
	if err != nil || unfit != nil {
		return unfit, err
	}
	const columns = "SELECT table_name, column_name FROM information_schema.columns" + ours + ` AND (
		column_name = 'store_key' AND (data_type <> 'varbinary' OR character_maximum_length < 1024) OR
		column_name IN ('claim', 'record') AND data_type <> 'longblob' OR column_name = 'expires_at' AND (data_type <> 'bigint' OR is_nullable = 'YES'))`
	err = eachRow(ctx, conn, columns, func() {
		unfit = fmt.Errorf("%s.%s has a type that can change or confuse what it stores; give it the one in sqlstore/migrations/mysql", table, found)
	}, &table, &found)
	return unfit, err
}
