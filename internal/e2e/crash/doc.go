// Package crash tests that the petstore adds each pet exactly once on Postgres, MySQL
// and SQLite while its process is killed. On Postgres it does so for orders too, also
// while the process is paused, and for orders that nobody retries. It also kills a
// service that pays at a bank without keys, which must pay no order twice.
package crash
