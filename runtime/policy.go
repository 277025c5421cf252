package idempotency

import (
	"cmp"
	"time"
)

// Anonymous is the subject of every request to an API that has no callers to
// tell apart. Whoever knows a key can then have its response replayed.
const Anonymous = "\x00anonymous"

const (
	defaultTTL          = 24 * time.Hour
	defaultHeader       = "Idempotency-Key"
	defaultReplayHeader = "Idempotent-Replayed"
)

// A Policy is an operation's x-idempotent annotation. The zero value of each
// field is the annotation's default.
type Policy struct {
	// Operation is the method and path template, such as "POST /charges". It
	// names the operation in events and logs, and under [ScopeOperation] in keys.
	Operation string

	// Required refuses a request without a key, which otherwise runs unguarded.
	Required bool

	// TTL is how long a response is replayed, from its completion. The default
	// is 24 hours.
	TTL time.Duration

	OnStoreFailure OnStoreFailure
	Replay         Replay
	Fingerprint    Fingerprint
	Scope          Scope

	// Headers names the request headers that count in the fingerprint.
	Headers []string

	// Header carries the key. The default is Idempotency-Key, unless KeyQuery,
	// KeyBody or KeyParts is set. At most one of the four is.
	Header string

	// KeyQuery is the query parameter that carries the key.
	KeyQuery string

	// KeyBody is a JSON Pointer to the key in the body, such as
	// "/idempotency_key". One of a single segment also names a field of a form.
	KeyBody string

	// KeyParts has the places of a key of two or more parts. A request that lacks one
	// has no key. The key is the parts' values in this order, so adding, removing or
	// moving a part makes every key a new one.
	KeyParts []KeyPart

	// IgnoreQuery names query parameters, and IgnoreBody points to members of the
	// body, that a client rewrites on each attempt. They do not count in the
	// fingerprint, and the handler still gets them.
	IgnoreQuery, IgnoreBody []string

	// NoBody says that the operation takes no body, so that an empty one of unknown
	// length is not taken for one that middleware has drained.
	NoBody bool

	// ReplayHeader is "true" on a replay. The default is Idempotent-Replayed.
	ReplayHeader string

	// ErrorSchema says that the document promises the API's own error schema
	// for refusals, so that the guard must have a [Config.ErrorBody].
	ErrorSchema bool
}

// A KeyPart is the place of one part of a key. One of its fields is set.
type KeyPart struct {
	Header string // the name of a header
	Query  string // the name of a query parameter
	Body   string // a JSON Pointer, as in [Policy.KeyBody]; the value may also be a boolean
}

func (p Policy) withDefaults() Policy {
	p.TTL = min(cmp.Or(p.TTL, defaultTTL), forever)
	if p.KeyQuery == "" && p.KeyBody == "" && len(p.KeyParts) == 0 {
		p.Header = cmp.Or(p.Header, defaultHeader)
	}
	p.ReplayHeader = cmp.Or(p.ReplayHeader, defaultReplayHeader)
	return p
}

// OnStoreFailure says what happens to a request whose key cannot be claimed
// because the store is unreachable or full.
type OnStoreFailure int

// The values of the annotation's onStoreFailure field.
const (
	RejectOnStoreFailure  OnStoreFailure = iota // answer 503
	ProceedOnStoreFailure                       // run the handler unguarded
)

// Replay says which of a handler's answers are stored. After any other, a retry
// runs. A 307 or a 308 is never stored, since its client repeats the request elsewhere.
type Replay int

// The values of the annotation's replay field.
const (
	ReplayFinal   Replay = iota // all but 401, 408, 425, 429 and 5xx
	ReplaySuccess               // 2xx
	ReplayAll                   // every answer; a panic, an error or a crash spends the key
)

// Fingerprint says how a retry is compared with the first request.
type Fingerprint int

// The values of the annotation's fingerprint field.
const (
	FingerprintContent Fingerprint = iota // what a client library may re-encode does not count
	FingerprintBytes                      // query, media type and body count exactly as sent
	FingerprintNone                       // body and media type do not count
)

// Scope says which requests share a key space.
type Scope int

// The values of the scope field of x-idempotent-defaults.
const (
	ScopeSubject   Scope = iota // all of a caller's
	ScopeOperation              // a caller's to one operation
)
