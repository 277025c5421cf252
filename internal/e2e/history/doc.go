// Package history holds the history check. Clients retry random requests against
// three server processes and one store, Redis, Postgres, MySQL or a SQLite file,
// while faults are injected from a seed. Two of the servers let duplicates wait.
// Porcupine then searches, key by key, for an order of the requests that a model
// of one key allows.
//
// Some keys belong to jobs, some to an operation under replay: all, and some have
// steps. Handlers fail, panic, redirect and call Keep, and one step asks before it
// runs again. The key's model says who may start a step, and a list of rules says
// what a step may run and return.
//
// The model takes its evidence from outside the guard: what clients sent and
// got, what handlers did, and when a process could not reach the store, or the
// store took no writes. It lets a handler run again only for the same request, after
// an attempt that failed or whose process died or fell silent, and never after a kept
// one. Another request may run only after a failure with nothing to remember. A
// store that loses its data is the one exception. Overload, a distant store, a slow
// shard and handlers that finish together are faults too, and excuse no run and no
// lost response.
//
// The report counts the situations that a run met, and one that missed any fails.
// Those that take a fault at the right moment are required of a long run alone.
//
// A longer run, or another schedule of faults:
//
//	make soak REQUESTS=1000000 FAULTS=200 SEED=7
package history
