// Idemctl shows support staff what has become of a service's idempotency keys, and
// erases or forgets one. It works on the service's store, and needs no running service.
//
// Usage:
//
//	idemctl -store URL -prefix NAME COMMAND [flags] [KEY]
//
// The commands are:
//
//	list
//		Print each key that is unfinished, or that a crash has spent, as it
//		is found.
//	show KEY
//		Print a key's state, attempts and times, and each step with its
//		result or its doubt.
//	erase KEY
//		Serve an erasure request: remove the key's response, results and
//		input, and leave it spent, so that no retry runs.
//	forget KEY
//		Repair: delete the key, so that its next use runs from the start. It
//		says what would run again, and asks.
//	check
//		Prove that the store keeps keys, that the prefix has some, and that
//		a sample of them can be read.
//
// KEY is one of:
//
//	SUBJECT KEY
//		A request, by its caller and its idempotency key.
//	-anonymous KEY
//		A request to an API whose subject is idempotency.Anonymous.
//	-job NAME [SUBJECT] KEY
//		A job.
//	ID
//		The 32 digits that list prints and the log has. That takes a search.
//
// Flags may stand anywhere before --, which goes before a subject or key that
// starts with a dash. The others are:
//
//	-store URL
//		The service's store. The default is $IDEMCTL_STORE, which keeps a
//		password out of the list of processes.
//	-prefix NAME
//		The service's Config.Prefix. The default is $IDEMCTL_PREFIX.
//	-operation 'METHOD /path'
//		A request's operation, with the path as in the document. A key under
//		scope: operation is found only with it. For list: only the keys of
//		this operation, or of the job with this name.
//	-older-than DURATION
//		For list: only the keys that began at least so long ago, such as 15m.
//	-yes
//		For forget: do not ask. Without a terminal it is required.
//	-json
//		Print one JSON object on a line for each key.
//	-version
//		Print the version.
//
// URL is one of these, where rediss in place of redis means TLS:
//
//	postgres://USER:PASSWORD@HOST:PORT/DATABASE?search_path=SCHEMA
//	mysql://USER:PASSWORD@HOST:PORT/DATABASE?tls=true
//	sqlite:PATH
//	redis://USER:PASSWORD@HOST:PORT/DB
//	redis+cluster://USER:PASSWORD@HOST:PORT?addr=HOST:PORT
//	redis+sentinel://USER:PASSWORD@HOST:PORT/DB?master_name=NAME&addr=HOST:PORT
//
// Each addr is one more node or sentinel. Sentinels that have a password take
// sentinel_username and sentinel_password. A redis URL that leads to a node of a
// Cluster stands for the whole Cluster. A mysql URL takes the options of
// go-sql-driver/mysql. A SQLite file must exist, and is never created.
//
// Encryption keys come only from the environment, in hex or base64:
// $IDEMCTL_ENCRYPTION_KEY, and $IDEMCTL_DECRYPTION_KEYS with commas between them.
// A key that is in flight, or that cannot be read, is neither erased nor forgotten.
//
// The exit status is 0 if the work is done, also when list finds nothing unfinished;
// 1 for an unknown key, or a prefix that has no keys; 2 for an error or a refusal;
// and 130 after Ctrl-C.
package main

import "os"

func main() {
	os.Exit(run(os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
