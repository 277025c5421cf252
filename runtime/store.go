package idempotency

import (
	"context"
	"time"

	"github.com/idemgen/idemgen/runtime/internal/storage"
)

// ErrClaimLost reports that a key holds something other than the caller's
// claim. A [Store] returns it, and it is the cause of a handler's context when
// another attempt has taken over the handler's key.
var ErrClaimLost = storage.ErrClaimLost

// A Store keeps one value for each key: first the claims of the attempts that run
// the handler, then the record of its outcome. Both are opaque, non-empty bytes.
// Every claim is unique and differs from every record, so a claim is its own
// token: a store recognizes an owner by comparing bytes. A claim outlives its
// attempt, and grows with its steps to tens of kilobytes.
//
// A value expires by the store's clock, and its key is then absent. No lifetime may
// overflow, but one over 100 years may be cut to that. Each method is atomic, safe for
// concurrent use, and safe to repeat after a lost reply.
// Neither side modifies a slice after handing it to the other.
//
// A store that is full refuses only Claim, and only for an absent key. It never
// evicts a key.
//
// A store may also have these methods:
//
//	// Check returns an error, with its remedy, if the store is set up so that it
//	// can lose keys. [Guard.Check] calls it.
//	Check(ctx context.Context) error
//
//	// Scan returns some of the live keys that start with prefix, from cursor on, and
//	// the next cursor. "" is the first and the last. A key that is there throughout
//	// comes at least once. With onlyClaims, keys that Complete wrote may be left out.
//	// A prefix that ends in "}" names a group, whose keys only Claim writes, and must
//	// cost no more beside a million other keys. [Guard.Unfinished] and [Resume] need it,
//	// and so do the calls that take an ID. A page may be empty. prefix is never a pattern.
//	Scan(ctx context.Context, prefix, cursor string, onlyClaims bool) (keys []string, next string, err error)
//
//	// Shard names the server that has key, at once and without a call. Each
//	// server then has its own queue, so that a slow one holds up no other.
//	Shard(key string) string
//
//	// Unwrap returns the store that this one wraps, for metrics or tracing. The
//	// guard then finds that one's optional methods and transactions.
//	Unwrap() Store
//
// Package storetest checks an implementation against this contract.
type Store interface {
	// Claim sets an absent key to claim, for lifetime. It reports claimed if it
	// did, or if the key already holds claim. Otherwise it changes nothing, and
	// found is the key's value.
	Claim(ctx context.Context, key string, claim []byte, lifetime time.Duration) (found []byte, claimed bool, err error)

	// Renew swaps one claim for another. A key that holds old, or already holds
	// claim, then holds claim for lifetime from now, and Renew reports renewed.
	// Otherwise it changes nothing, and found is the key's value, or nil if it is
	// absent. It never creates a key, and never returns [ErrClaimLost].
	Renew(ctx context.Context, key string, old, claim []byte, lifetime time.Duration) (found []byte, renewed bool, err error)

	// Complete makes a key that holds claim, or is absent, hold record for ttl
	// from now. If the key already holds record, Complete changes nothing and
	// succeeds. Otherwise it changes nothing and returns [ErrClaimLost].
	//
	// claim may be any value of the key, an earlier record too. The key of a
	// step's result is completed without ever being claimed.
	Complete(ctx context.Context, key string, claim, record []byte, ttl time.Duration) error

	// Release removes a key that holds claim. Otherwise it changes nothing and
	// succeeds.
	Release(ctx context.Context, key string, claim []byte) error

	// Delete removes a key, whatever it holds. An absent key is no error.
	Delete(ctx context.Context, key string) error

	// Lookup returns a key's value and the time that it has left, or nil if it is
	// absent, and changes nothing.
	//
	// In a store with transactions, a record is pending while the transaction that
	// wrote it is open. Lookup then returns at once with an error that wraps
	// [ErrInFlight], beside the key's claim and its time if it has one. If that
	// transaction commits during the call, Lookup returns that error or the record.
	// Renew works while a record is pending.
	Lookup(ctx context.Context, key string) (value []byte, expires time.Duration, err error)
}
