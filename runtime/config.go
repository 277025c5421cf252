package idempotency

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/idemgen/idemgen/runtime/internal/record"
)

// Config sets up a [Guard]. Prefix and Store are required.
type Config struct {
	// Prefix keeps services that share a store apart. It is part of every
	// stored key, so changing it forgets them all.
	Prefix string

	// Store holds claims and records. All instances of a service need the same one, from
	// package redisstore, pgstore or sqlstore. A [MemoryStore] protects one process for
	// as long as it lives.
	Store Store

	// Lease is how long a dead process's claim blocks retries. It is renewed
	// while the handler runs. The default is 30 seconds.
	Lease time.Duration

	// StoreTimeout bounds each call to the store, however the store's client is
	// configured. For a new request that includes its wait for a turn. The default is 2 seconds.
	StoreTimeout time.Duration

	// Wait is how long a duplicate waits for the first attempt's response
	// before it gets a 409. By default it does not wait. Duplicates in one process
	// share one wait, which ends at once if the first attempt is there too.
	Wait time.Duration

	// DisconnectGrace is how long the context of a request with a key outlives
	// its client's disconnect. Deadlines still apply. The default is a minute.
	DisconnectGrace time.Duration

	// MaxResponseBytes is the largest body, or result of a job or step, that is
	// stored. A larger one is delivered, and its key is spent. The default is 1 MiB.
	MaxResponseBytes int64

	// MaxRequestBytes is the largest body that is fingerprinted. A larger one
	// gets a 413. What exceeds 1 MiB waits for the handler in a temporary file.
	// The default is 128 MiB.
	//
	// Those files may take 64 times this size in all, and at least 2 GiB. When that
	// room is full, an upload that is still arriving loses its file and gets a 503: of
	// the subject that holds most, the one that has waited longest for its next MiB.
	// A whole body keeps its file while its handler runs, so one subject's whole bodies
	// may take only seven eighths of the room that others' leave, unless it has only
	// one. Uploads whose subject is not yet known count as one subject's, and those
	// without a key as another's.
	MaxRequestBytes int64

	// MaxRun is how long a handler or job with a key may run. Then its context is
	// cancelled, with a cause that matches [context.DeadlineExceeded], and its claim is
	// no longer renewed, so the key is free at most a lease later. By default the context
	// is left alone, and renewals end after the ttl or an hour, whichever is longer.
	MaxRun time.Duration

	// MaxSubjectBytes keeps one caller from filling the store for all. Each
	// instance counts what it has stored for a subject, and lets that count drain
	// over the ttl. Past the limit a new key gets a 429, and stored ones still
	// replay. By default there is no limit.
	//
	// The count includes overhead and unfinished keys. An instance counts 65,536
	// subjects, and beyond that forgets small ones. A subject over its limit never
	// runs unguarded under [ProceedOnStoreFailure].
	MaxSubjectBytes int64

	// EncryptionKey, of 32 random bytes, encrypts all that the guard stores. By
	// default nothing is encrypted. What was stored without it still opens.
	EncryptionKey []byte

	// DecryptionKeys only open records. Give a new key to every instance here
	// before any has it as EncryptionKey, and keep an old one here for the longest
	// ttl and a lease after its last use. A record that no key opens gives a 503.
	DecryptionKeys [][]byte

	// DocsURL is the page that explains the API's keys. If it is set, each problem
	// has it as its type, with the reason as fragment, and in a Link header. Its title
	// then names the reason, and otherwise the status.
	DocsURL string

	// ErrorBody turns a refusal into the API's own error value, which is sent
	// as application/json. By default the [Problem] itself is sent.
	ErrorBody func(Problem) any

	// Logger gets one line for each outage of the store, and never a key, a
	// subject or a body. The default is [slog.Default].
	Logger *slog.Logger

	// Observe is called once for each request to a guarded operation and for each
	// job, when its outcome is known. The request or job waits for it.
	Observe func(context.Context, Event)
}

func (c Config) validate() error {
	var errs []error
	// Braces would make the prefix a Redis Cluster hash tag, and put every key
	// in one slot.
	unfit := func(r rune) bool { return r == '{' || r == '}' || !strconv.IsPrint(r) }
	switch {
	case c.Prefix == "":
		errs = append(errs, errors.New("idempotency: Config.Prefix is empty; set it to the service's name"))
	case len(c.Prefix) > 200 || !utf8.ValidString(c.Prefix) || strings.ContainsFunc(c.Prefix, unfit):
		errs = append(errs, fmt.Errorf("idempotency: Config.Prefix is %q; use at most 200 bytes of printable characters other than { and }", c.Prefix))
	}
	if c.Store == nil {
		errs = append(errs, errors.New("idempotency: Config.Store is nil; give all instances one store from package redisstore, pgstore or sqlstore, or pass idempotency.NewMemoryStore(256 << 20) for a test or a single process that may forget its keys"))
	}
	duration := func(name string, d time.Duration) {
		if d != 0 && d < time.Millisecond {
			errs = append(errs, fmt.Errorf("idempotency: Config.%s is %v; use a millisecond or more, or 0 for the default", name, d))
		}
	}
	duration("Lease", c.Lease)
	duration("StoreTimeout", c.StoreTimeout)
	duration("Wait", c.Wait)
	duration("DisconnectGrace", c.DisconnectGrace)
	duration("MaxRun", c.MaxRun)
	size := func(name string, n int64) {
		if n < 0 {
			errs = append(errs, fmt.Errorf("idempotency: Config.%s is %d; use a positive size, or 0 for the default", name, n))
		}
	}
	size("MaxResponseBytes", c.MaxResponseBytes)
	size("MaxRequestBytes", c.MaxRequestBytes)
	size("MaxSubjectBytes", c.MaxSubjectBytes)
	key := func(name string, key []byte) {
		if len(key) != record.KeySize {
			errs = append(errs, fmt.Errorf("idempotency: Config.%s has %d bytes; use %d random ones, and decode a key that is written as hex or base64", name, len(key), record.KeySize))
		}
	}
	if c.EncryptionKey != nil { // an empty one is more likely a missing secret than a choice
		key("EncryptionKey", c.EncryptionKey)
	}
	for i, k := range c.DecryptionKeys {
		key(fmt.Sprintf("DecryptionKeys[%d]", i), k)
	}
	unfitInLink := func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(`<>"#`, r) }
	if _, err := url.Parse(c.DocsURL); err != nil || strings.ContainsFunc(c.DocsURL, unfitInLink) {
		errs = append(errs, fmt.Errorf("idempotency: Config.DocsURL is %q; use a percent-encoded URL without a fragment", c.DocsURL))
	}
	return errors.Join(errs...)
}

// forever bounds each duration, so that no sum of them overflows, here or in a store.
const forever = 100 * 365 * 24 * time.Hour

// withDefaults fills in every default.
func (c Config) withDefaults() Config {
	c.Lease = cmp.Or(c.Lease, 30*time.Second)
	c.StoreTimeout = cmp.Or(c.StoreTimeout, 2*time.Second)
	c.DisconnectGrace = cmp.Or(c.DisconnectGrace, time.Minute)
	for _, d := range []*time.Duration{&c.Lease, &c.StoreTimeout, &c.Wait, &c.DisconnectGrace, &c.MaxRun} {
		*d = min(*d, forever)
	}
	c.MaxResponseBytes = cmp.Or(c.MaxResponseBytes, 1<<20)
	c.MaxRequestBytes = cmp.Or(c.MaxRequestBytes, 128<<20)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	return c
}
