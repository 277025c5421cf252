package pgstore

import "bytes"

// These statements serve the usual case of a call that travels alone. Postgres starts
// them sooner than a batch's, which is worth a fifth to a third more requests a second
// while no call waits for a connection. In any other case they return no row, and the
// call is sent again with the batch's statements.
//
// $1 is the key, $2 the claim, $3 the lifetime in microseconds and $4 the record, or
// a claim's peek.
const (
	// readLoneKey returns the key's value, and notes whether it has one.
	readLoneKey = `
		SELECT value, set_config('idemgen.locks', CASE WHEN value IS NULL THEN 'wanted' ELSE 's' END, true)
		FROM (SELECT coalesce(
			(SELECT record FROM idempotency_records WHERE key = $1::text AND expires_at > clock_timestamp()),
			(SELECT claim FROM idempotency_claims WHERE key = $1::text AND expires_at > clock_timestamp()
				AND NOT EXISTS (SELECT FROM idempotency_records WHERE key = $1::text))
		) OFFSET 0) held (value)`

	lockLoneKey = `
		SELECT set_config('idemgen.locks', 'l', true) FROM (SELECT $1::text) call (key)
		WHERE CASE WHEN current_setting('idemgen.locks') = 'wanted' THEN ` + tryCallLock + ` END`

	// claimLoneKey serves a key that has no row.
	claimLoneKey = `
		INSERT INTO idempotency_claims (key, claim, expires_at)
		SELECT $1::text, $2::bytea, clock_timestamp() + $3::bigint * interval '1 microsecond'
		WHERE current_setting('idemgen.locks') = 'l' AND NOT EXISTS (SELECT FROM idempotency_records WHERE key = $1::text)
		ON CONFLICT (key) DO NOTHING
		RETURNING (SELECT ` + peekIsAbsent + ` FROM (SELECT $4::text) call (peek))`

	lockLoneRecord = `SELECT set_config('idemgen.locks', CASE` + tryLocks + `, true) FROM (SELECT $1::text) call (key)`

	// completeLoneKey serves a key that has the caller's claim, or none.
	completeLoneKey = `
		WITH unclaimed AS (
			DELETE FROM idempotency_claims WHERE key = $1::text AND claim = $2::bytea AND current_setting('idemgen.locks') = 'l'
		)
		INSERT INTO idempotency_records AS r (key, record, expires_at)
		SELECT $1::text, $4::bytea, clock_timestamp() + $3::bigint * interval '1 microsecond'
		WHERE current_setting('idemgen.locks') = 'l'
			AND NOT EXISTS (SELECT FROM idempotency_claims WHERE key = $1::text AND claim <> $2::bytea)
		ON CONFLICT (key) DO UPDATE SET record = excluded.record, expires_at = excluded.expires_at
		WHERE r.expires_at <= clock_timestamp()
		RETURNING true`
)

var (
	readLoneStatement       = newStatement(readLoneKey)
	lockLoneStatement       = newStatement(lockLoneKey)
	claimLoneStatement      = newStatement(claimLoneKey)
	lockLoneRecordStatement = newStatement(lockLoneRecord)
	completeLoneStatement   = newStatement(completeLoneKey)
)

// planLoneTrip is planTrip for one claim or completion.
func planLoneTrip(c command) (trip, func() []answer) {
	var a answer
	answers := func() []answer { return []answer{a} }
	args := [][]byte{[]byte(c.key), c.claim, bigint(c.lifetime.Microseconds()), c.next}
	written := func(columns [][]byte) error {
		a = answer{outcome: done, peekAbsent: c.verb == verbClaim && string(columns[0]) == "t"}
		return nil
	}
	if c.verb == verbComplete {
		return trip{writes: []query{{lockLoneRecordStatement, args[:1], nil}, {completeLoneStatement, args, written}}}, answers
	}
	args[3] = []byte(c.peek)
	read := func(columns [][]byte) error {
		if columns[0] != nil {
			a = answer{outcome: found, value: bytes.Clone(columns[0])}
		}
		return nil
	}
	return trip{
		reads:  []query{{readLoneStatement, args[:1], read}},
		writes: []query{{lockLoneStatement, args[:1], nil}, {claimLoneStatement, args, written}},
	}, answers
}
