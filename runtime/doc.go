// Package idempotency runs a request's handler once for each Idempotency-Key,
// and replays the first response to every retry.
//
// A service makes one [Guard] with [New] and hands it to the code that idemgen
// generates from its OpenAPI document. [Guard.Middleware] guards routes outside
// any document, and [Do] a job such as a queue's message. A handler with several
// effects makes a [Step] of each. Callers use [Retry] and [WithKey] with the
// generated client.
//
// Keys live in a [Store]: in memory, or in Redis, Postgres, MySQL or SQLite through
// packages redisstore, pgstore and sqlstore. An operator has [Guard.Check],
// [Guard.Inspect], [Guard.Unfinished], [Guard.Erase] and [Guard.Forget], and the
// command idemctl.
//
// The package's folder is named runtime, so import it by name:
//
//	import idempotency "github.com/idemgen/idemgen/runtime"
package idempotency
