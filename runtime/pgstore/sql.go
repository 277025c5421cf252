package pgstore

// A key's value is its row in idempotency_records, or else its row in
// idempotency_claims. A handler's transaction leaves the claim's row behind, and
// that may outlive the record. So a record's row hides a claim even once it has
// expired, and whatever deletes it also deletes or replaces the claim.
//
// Two advisory locks, each held to the end of a transaction, keep the two tables
// consistent:
//
//   - The call lock puts the store's writes to one key in order.
//   - A handler's transaction holds the key's commit lock from the moment that it
//     inserts the record. That is how the store learns of the uncommitted row.
//
// The store only ever tries these locks, so a batch neither waits for a key nor
// takes part in a deadlock. Instances of different releases share a database, so
// the locks keep their numbers for good.
//
// A statement serves many calls: $1 is an array of their keys, all different.
// Tables are only reached by key, in subqueries that the planner cannot turn into
// a join, so that no statistics make it read a whole index.
const (
	// configure starts each transaction. A plan is kept however the tables grow,
	// so it must not be one that suits an empty table. Unlike a bitmap scan, an
	// index scan also marks the dead entries that it meets for reuse.
	//
	// The timeout ends a wait for a row or table that someone else has locked.
	// Only a warning tells that no standby has confirmed a commit. The first columns
	// are the server's process and tablesID.
	configure = `
		SELECT pg_backend_pid(), ` + tablesID + `, ` + commitDurably + `,
			set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
			set_config('plan_cache_mode', 'force_generic_plan', true), set_config('jit', 'off', true),
			set_config('lock_timeout', '100ms', true), set_config('client_min_messages', 'warning', true)`

	// configureClaims starts a transaction that claims a key. It fails, as
	// invalidText, for a role that could not go on to store the key's record.
	configureClaims = configure + `, CASE WHEN
			has_table_privilege('idempotency_records'::regclass, 'INSERT') AND has_table_privilege('idempotency_records'::regclass, 'UPDATE') AND
			has_table_privilege('idempotency_records'::regclass, 'DELETE') AND
			has_table_privilege('idempotency_claims'::regclass, 'UPDATE') AND has_table_privilege('idempotency_claims'::regclass, 'DELETE')
		THEN 'true' ELSE 'the role lacks a privilege on the tables of idemgen' END::boolean`

	// tablesID is equal for two sessions only if they reach the same records. A copy
	// of a database or a server keeps its OIDs, so the ID has the server's start,
	// and changes with a restart or a failover.
	tablesID = `concat_ws(' ', (extract(epoch FROM pg_postmaster_start_time()) * 1000000)::bigint,
		'idempotency_records'::regclass::oid, current_database())`

	// commitDurably makes the transaction's commit wait for the disk, and for any
	// synchronous standby.
	commitDurably = `CASE WHEN current_setting('synchronous_commit') IN ('off', 'local') THEN set_config('synchronous_commit', 'on', true) END`

	// readRecord returns the live record of one key. It needs no right to write.
	readRecord = `SELECT record FROM idempotency_records WHERE key = $1::text AND expires_at > clock_timestamp()`

	withRows = `
		LEFT JOIN LATERAL (
			SELECT record, expires_at, expires_at > clock_timestamp() AS live
			FROM idempotency_records WHERE key = call.key LIMIT 1
		) r ON true
		LEFT JOIN LATERAL (
			SELECT claim, expires_at, expires_at > clock_timestamp() AS live
			FROM idempotency_claims WHERE key = call.key AND r.live IS NULL LIMIT 1
		) c ON true`

	// readKeys returns each key that has a value, the value, its expiry, the time,
	// and whether it is a record. It takes no lock.
	readKeys = `
		SELECT call.key, CASE WHEN r.live THEN r.record ELSE c.claim END,
			CASE WHEN r.live THEN r.expires_at ELSE c.expires_at END, statement_timestamp(), r.live IS TRUE
		FROM unnest($1::text[]) call (key)` + withRows + `
		WHERE r.live OR c.live`

	tryCallLock = `pg_try_advisory_xact_lock(hashtextextended(call.key, 1))`

	// noCommitPending is false while a handler's transaction holds an uncommitted
	// record for the key. Once true, it stays true for the transaction.
	noCommitPending = `pg_try_advisory_xact_lock_shared(hashtextextended(call.key, 2))`

	// tryLocks ends a CASE that gives a letter for a key: s for skipped, p for locked
	// with a commit pending, and l for locked without.
	tryLocks = ` WHEN NOT ` + tryCallLock + ` THEN 's' WHEN ` + noCommitPending + ` THEN 'l' ELSE 'p' END`

	// A write that reads needs a snapshot from after its locks. So the statement
	// before it takes them, and leaves the keys' letters in a setting.
	lockKeys = `
		SELECT set_config('idemgen.locks', array_to_string(ARRAY(
			SELECT CASE` + tryLocks + ` FROM unnest($1::text[]) call (key)), ''), true)`

	// lockAbsentKeys skips a key that has a value, so that duplicates, however
	// many, never keep its lock from its owner.
	lockAbsentKeys = `
		SELECT set_config('idemgen.locks', array_to_string(ARRAY(SELECT CASE
			WHEN coalesce(
				(SELECT expires_at FROM idempotency_records WHERE key = call.key),
				(SELECT expires_at FROM idempotency_claims WHERE key = call.key)
			) > clock_timestamp() THEN 's'
			` + tryLocks + ` FROM unnest($1::text[]) call (key)), ''), true)`

	// withCalls starts each write, and has a row for each call whose key is locked.
	// $2 to $4 are the calls' claims, lifetimes in microseconds, and new values.
	// A write returns the number of each call that it has decided, its outcome, and
	// perhaps a lapsed claim in hex. It leaves a live value, which may be large, to
	// readKeys.
	//
	// A claim whose commit is pending does not lapse: a successor would only run
	// the handler to wait for that commit's outcome.
	withCalls = `
		WITH calls AS MATERIALIZED (
			SELECT call.n, call.key, call.claim, call.next,
				clock_timestamp() + call.lifetime * interval '1 microsecond' AS expires_at,
				lock = 'p' AS pending, r.live IS NOT NULL AS has_record, r.live IS FALSE AS has_expired_record,
				c.expires_at = '-infinity' AS released, r.live OR c.live AS live,
				CASE WHEN r.live THEN r.record WHEN c.live OR lock = 'p' THEN c.claim END AS value
			FROM ROWS FROM (
				unnest($1::text[]), unnest($2::bytea[]), unnest($3::bigint[]), unnest($4::bytea[]),
				unnest(string_to_array(current_setting('idemgen.locks', true), NULL))
			) WITH ORDINALITY call (key, claim, lifetime, next, lock, n)` + withRows + `
			WHERE lock <> 's'
		)`

	// peekIsAbsent is true if peek is a key that has no row, and null if it is empty.
	peekIsAbsent = `CASE WHEN peek <> '' THEN coalesce(
		(SELECT true FROM idempotency_claims WHERE key = peek), (SELECT true FROM idempotency_records WHERE key = peek)
	) IS NULL END`

	// claimKeys cannot remove an expired record that an open transaction is
	// writing over, and which would hide the new claim. It also takes the calls'
	// peeks, and returns peekIsAbsent.
	claimKeys = withCalls + `, dropped AS (
			DELETE FROM idempotency_records WHERE key = ANY (ARRAY(SELECT key FROM calls WHERE has_expired_record AND NOT pending))
		), claimed AS (
			INSERT INTO idempotency_claims (key, claim, expires_at)
			SELECT key, claim, expires_at FROM calls WHERE value IS NULL AND NOT (has_expired_record AND pending)
			ON CONFLICT (key) DO UPDATE SET claim = excluded.claim, expires_at = excluded.expires_at
		)
		SELECT n, CASE WHEN has_expired_record AND pending THEN 'blocked' WHEN value IS NULL THEN 'done' ELSE 'found' END,
			encode(value, 'hex'), ` + peekIsAbsent + `
		FROM (SELECT *, ($5::text[])[n] AS peek FROM calls) peeking WHERE live IS NOT TRUE`

	// confirmRecords is a table of one row, for a write that may find the record that it
	// was to store. The commit of that record may have stopped waiting for a standby. A
	// lock on its row is logged, so this commit waits, for both.
	confirmRecords = `(SELECT count(*) FROM (
		SELECT FROM idempotency_records WHERE key = ANY (ARRAY(SELECT key FROM calls WHERE has_record AND live)) FOR KEY SHARE
	) locked) confirmed`

	// renewClaims also deletes a claim that a record has left behind.
	renewClaims = withCalls + `, judged AS (
			SELECT *, CASE
				WHEN value IS NULL OR released THEN 'absent' WHEN has_record THEN 'stored'
				WHEN value IN (claim, next) THEN 'done' ELSE 'found'
			END AS outcome FROM calls
		), renewed AS (
			INSERT INTO idempotency_claims (key, claim, expires_at)
			SELECT key, next, expires_at FROM judged WHERE outcome = 'done'
			ON CONFLICT (key) DO UPDATE SET claim = excluded.claim, expires_at = excluded.expires_at
		), unclaimed AS (
			DELETE FROM idempotency_claims WHERE key = ANY (ARRAY(SELECT key FROM calls WHERE has_record))
		)
		SELECT n, outcome, CASE WHEN outcome = 'found' AND live IS NOT TRUE THEN encode(value, 'hex') END FROM judged, ` + confirmRecords

	// extendClaims is renewClaims for the usual case of a running attempt, whose key has
	// its live claim. It leaves any other call undecided.
	extendClaims = `
		UPDATE idempotency_claims SET claim = ($4::bytea[])[array_position($1::text[], key)],
			expires_at = clock_timestamp() + ($3::bigint[])[array_position($1::text[], key)] * interval '1 microsecond'
		WHERE key = ANY (ARRAY(
			SELECT key FROM unnest($1::text[]) WITH ORDINALITY call (key, n)
			WHERE substr(current_setting('idemgen.locks'), n::integer, 1) <> 's'
				AND (SELECT true FROM idempotency_records WHERE key = call.key) IS NULL
		)) AND claim = ($2::bytea[])[array_position($1::text[], key)] AND expires_at > clock_timestamp()
		RETURNING array_position($1::text[], key), 'done', NULL`

	// completeKeys holds both locks of each key that it writes, so its insert
	// conflicts only with the record that it has seen.
	completeKeys = withCalls + `, stored AS (
			INSERT INTO idempotency_records (key, record, expires_at)
			SELECT key, next, expires_at FROM calls WHERE (value IS NULL OR value = claim) AND NOT pending
			ON CONFLICT (key) DO UPDATE SET record = excluded.record, expires_at = excluded.expires_at
		), unclaimed AS (
			DELETE FROM idempotency_claims WHERE key = ANY (ARRAY(
				SELECT key FROM calls WHERE (has_record OR value IS NULL OR value = claim) AND NOT pending))
		)
		SELECT n, CASE
			WHEN value = next THEN 'done' WHEN value <> claim THEN 'lost' WHEN pending THEN 'blocked' ELSE 'done'
		END, NULL FROM calls, ` + confirmRecords

	// releaseClaims takes its own locks, since it reads only the rows that it writes.
	// A claim whose commit is pending stays until that transaction ends.
	releaseClaims = `
		WITH calls AS MATERIALIZED (
			SELECT n, key, CASE` + tryLocks + ` AS lock FROM unnest($1::text[]) WITH ORDINALITY call (key, n)
		), lapsed AS (
			UPDATE idempotency_claims SET expires_at = '-infinity'
			WHERE key = ANY (ARRAY(SELECT key FROM calls WHERE lock = 'p')) AND claim = ($2::bytea[])[array_position($1::text[], key)]
		), unclaimed AS (
			DELETE FROM idempotency_claims
			WHERE key = ANY (ARRAY(SELECT key FROM calls WHERE lock = 'l')) AND claim = ($2::bytea[])[array_position($1::text[], key)]
		)
		SELECT n, 'done', NULL FROM calls WHERE lock <> 's'`

	// deleteKeys does not wait for an expired record that an open transaction is
	// writing over.
	deleteKeys = withCalls + `, erased AS (
			DELETE FROM idempotency_records WHERE key = ANY (ARRAY(SELECT key FROM calls WHERE NOT (has_expired_record AND pending)))
		), unclaimed AS (
			DELETE FROM idempotency_claims WHERE key = ANY (ARRAY(SELECT key FROM calls))
		)
		SELECT n, 'done', NULL FROM calls`

	// lockCommits is lockKeys for a lookup, which leaves the call lock to writes.
	lockCommits = `
		SELECT set_config('idemgen.locks', array_to_string(ARRAY(
			SELECT CASE WHEN ` + noCommitPending + ` THEN 'l' ELSE 'p' END FROM unnest($1::text[]) call (key)), ''), true)`

	// findCommits finds what readKeys cannot without a lock: a commit that is
	// pending, and one that has ended since. It deletes nothing, but as a write it
	// gets a snapshot from after the locks; see [trip].
	findCommits = withCalls + `, nothing AS (DELETE FROM idempotency_claims WHERE false)
		SELECT n, CASE WHEN has_record AND live THEN 'stored' WHEN pending THEN 'pending' ELSE 'found' END,
			CASE WHEN live IS NOT TRUE THEN encode(value, 'hex') END
		FROM calls`

	// insertRecord runs in a handler's transaction. It takes one key, its record,
	// its ttl in microseconds, the store's tablesID, and how many milliseconds the
	// transaction may then idle if it has no limit. In other tables it writes no row.
	//
	// It scans no table, so it adds no serialization conflict. It writes over a
	// record that has expired. A live one makes it violate NOT NULL, which aborts
	// the transaction whatever the handler does with the error.
	insertRecord = `
		WITH locked AS MATERIALIZED (
			SELECT pg_advisory_xact_lock(hashtextextended($1::text, 2)), ` + commitDurably + `,
				CASE WHEN current_setting('idle_in_transaction_session_timeout') = '0'
					THEN set_config('idle_in_transaction_session_timeout', $5::bigint::text, true) END
			WHERE ` + tablesID + ` = $4::text
		)
		INSERT INTO idempotency_records AS r (key, record, expires_at)
		SELECT $1::text, $2::bytea, clock_timestamp() + $3::bigint * interval '1 microsecond' FROM locked
		ON CONFLICT (key) DO UPDATE
		SET record = CASE WHEN r.expires_at <= clock_timestamp() THEN excluded.record END, expires_at = excluded.expires_at`

	// abortTransaction keeps a handler's transaction from committing without its record.
	abortTransaction = `DO 'BEGIN RAISE ''idemgen cannot store a record in this transaction''; END'`

	// limitSweep ends a sweep's batch on the server, which would go on without its
	// client. It takes milliseconds, and keeps a shorter limit.
	limitSweep = `
		SELECT set_config('statement_timeout', least(
			nullif(extract(epoch FROM current_setting('statement_timeout')::interval) * 1000, 0), $1::bigint)::bigint::text, true)`

	// sweepRecords takes how many rows to delete, and a time and an interval before it
	// to start at. It returns how many it has deleted, and the time to go on from. Both
	// sweeps skip the rows that others are using. To delete one that insertRecord has
	// just met would be a serialization failure for the handler.
	sweepRecords = `
		WITH unused AS MATERIALIZED (
			SELECT key, expires_at FROM idempotency_records
			WHERE expires_at BETWEEN $2::text::timestamptz - $3::text::interval AND statement_timestamp()
			ORDER BY expires_at LIMIT $1::bigint FOR UPDATE SKIP LOCKED
		), swept AS (
			DELETE FROM idempotency_records WHERE key = ANY (ARRAY(SELECT key FROM unused call WHERE ` + noCommitPending + `))
			RETURNING key
		), unclaimed AS (
			DELETE FROM idempotency_claims WHERE key = ANY (ARRAY(SELECT key FROM swept))
		)
		SELECT count(*), (SELECT to_json(max(expires_at)) #>> '{}' FROM unused) FROM swept`

	// sweepClaims also takes how many rows to read and the key to start at. It also
	// returns the key to go on from, or null at the end of the table. A claim that a
	// record hides counts as expired. One that has been written since it was read stays.
	sweepClaims = `
		WITH stretch AS MATERIALIZED (
			SELECT key, expires_at FROM idempotency_claims WHERE key >= $3::text ORDER BY key LIMIT $2::bigint
		), expired AS MATERIALIZED (
			SELECT key, expires_at FROM stretch
			WHERE expires_at <= statement_timestamp() OR (SELECT true FROM idempotency_records WHERE key = stretch.key)
			LIMIT $1::bigint
		), unused AS MATERIALIZED (
			SELECT key FROM idempotency_claims c
			WHERE key = ANY (ARRAY(SELECT key FROM expired)) AND expires_at = (SELECT expires_at FROM expired WHERE key = c.key)
			FOR UPDATE SKIP LOCKED
		), swept AS (
			DELETE FROM idempotency_claims WHERE key = ANY (ARRAY(SELECT key FROM unused call WHERE ` + noCommitPending + `))
			RETURNING key
		)
		SELECT count(*), coalesce(
			(SELECT max(key) FROM expired HAVING count(*) = $1::bigint),
			(SELECT max(key) FROM stretch HAVING count(*) = $2::bigint)
		) FROM swept`

	// sampleClaim returns the key of a random claim. In a small table it is
	// likely to find none.
	sampleClaim = `SELECT key FROM idempotency_claims TABLESAMPLE SYSTEM (0.5) ORDER BY random() LIMIT 1`
)
