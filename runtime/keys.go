package idempotency

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/idemgen/idemgen/runtime/internal/body"
	"github.com/idemgen/idemgen/runtime/internal/record"
	"github.com/idemgen/idemgen/runtime/internal/wire"
)

// JoinKey returns the text of a key of several parts, as [Key] returns it and [Guard.Inspect],
// [Guard.Erase] and [Guard.Forget] take it. It is a JSON array of the parts' texts in the
// policy's order, such as ["8815","CAPTURE","true"]. A single part is returned as it is.
func JoinKey(parts ...string) string {
	if len(parts) == 1 {
		return parts[0]
	}
	return record.JoinParts(parts)
}

// Erase serves an erasure request. It removes a key's response, its steps' results and a
// job's input, and leaves the key spent for the rest of its ttl, so that no late retry runs.
// Its steps are spent too, and a late result is refused.
//
// found is false for an unknown key. A key in flight gives [ErrInFlight]. A job that a request
// has started is a key of its own.
//
// key is the header's value, the text of a key in a query or body, or that of [JoinKey]. operation
// is a [Policy.Operation], such as "POST /charges", and may be given under either
// [Scope]. If it is empty, the key is erased for every operation that the
// guard has. A guard that has none needs it under [ScopeOperation].
func (g *Guard) Erase(ctx context.Context, subject, key, operation string) (found bool, err error) {
	names, err := g.storeKeys(subject, key, operation)
	return g.erase(ctx, err, "", names...)
}

// EraseJob is [Guard.Erase] for a job, of which Name, Subject and Key count.
func (g *Guard) EraseJob(ctx context.Context, job Job) (found bool, err error) {
	name, err := g.jobKey(job)
	return g.erase(ctx, err, job.Name, name)
}

// EraseID is [Guard.Erase] for the key that [Guard.InspectID] finds.
func (g *Guard) EraseID(ctx context.Context, id string) (found bool, err error) {
	names, err := g.keysWithID(ctx, id)
	return g.erase(ctx, err, "", names...)
}

func (g *Guard) erase(ctx context.Context, err error, job string, names ...string) (found bool, _ error) {
	for i := 0; i < len(names) && err == nil; i++ {
		var was bool
		was, err = g.keeper.Erase(ctx, names[i], job)
		found = found || was
	}
	if err != nil {
		return found, fmt.Errorf("idempotency: erase: %w", err)
	}
	return found, nil
}

// Forget deletes what is stored for a key, with its steps, so that its next use
// runs the handler from the start. It is for repair, after an effect has been undone or
// is known to be missing. It takes what [Guard.Erase] takes. An unknown key is no error, and
// an attempt that is still running stores its record all the same. A record that cannot be
// read is deleted too.
func (g *Guard) Forget(ctx context.Context, subject, key, operation string) error {
	names, err := g.storeKeys(subject, key, operation)
	return g.forget(ctx, err, names...)
}

// ForgetJob is [Guard.Forget] for a job, of which Name, Subject and Key count.
func (g *Guard) ForgetJob(ctx context.Context, job Job) error {
	name, err := g.jobKey(job)
	return g.forget(ctx, err, name)
}

// ForgetID is [Guard.Forget] for the key that [Guard.InspectID] finds.
func (g *Guard) ForgetID(ctx context.Context, id string) error {
	names, err := g.keysWithID(ctx, id)
	return g.forget(ctx, err, names...)
}

func (g *Guard) forget(ctx context.Context, err error, names ...string) error {
	for i := 0; i < len(names) && err == nil; i++ {
		err = g.keeper.Forget(ctx, names[i])
	}
	if err != nil {
		return fmt.Errorf("idempotency: forget: %w", err)
	}
	return nil
}

var idForm = regexp.MustCompile(`^[0-9a-f]{32}$`)

// keysWithID returns the store key that has id, if there is one.
func (g *Guard) keysWithID(ctx context.Context, id string) ([]string, error) {
	g.unused.Stop()
	if id = strings.ToLower(id); !idForm.MatchString(id) {
		return nil, errors.New("the id is invalid; pass 32 hexadecimal digits, as KeyInfo.ID has them")
	}
	name, err := g.keeper.Find(ctx, id)
	if name == "" {
		return nil, err
	}
	return []string{name}, nil
}

// A keySpace is how an operation turns a key into a store key.
type keySpace struct {
	operation, scope  string
	inHeader, inParts bool
}

// storeKey returns the one that key has in s, unless no request there can have key.
func (s keySpace) storeKey(prefix, subject, key string) (name string, ok bool) {
	switch {
	case s.inParts:
		parts := record.SplitParts(key)
		ok = parts != nil && !slices.ContainsFunc(parts, func(part string) bool { return !body.ValidKey(part) })
		return record.PartsKey(prefix, subject, s.scope, record.JoinParts(parts)), ok
	case s.inHeader:
		key, ok = wire.ParseKey(key)
	default:
		ok = body.ValidKey(key)
	}
	return record.RequestKey(prefix, subject, s.scope, key), ok
}

// storeKeys returns each store key that the arguments of Forget can mean.
func (g *Guard) storeKeys(subject, key, operation string) (names []string, err error) {
	g.unused.Stop()
	if subject == "" {
		return nil, errors.New("the subject is empty; pass the caller's id, or idempotency.Anonymous")
	}
	var spaces []keySpace
	for space := range g.spaces.Range {
		if space := space.(keySpace); operation == "" || space.operation == operation {
			spaces = append(spaces, space)
		}
	}
	switch {
	case spaces == nil: // the operation is another guard's, so all is possible
		for _, scope := range []string{operation, ""} {
			spaces = append(spaces, keySpace{scope: scope}, keySpace{scope: scope, inHeader: true}, keySpace{scope: scope, inParts: true})
		}
	case operation == "" && !slices.ContainsFunc(spaces, func(s keySpace) bool { return s.scope == "" }):
		spaces = append(spaces, keySpace{inHeader: true}, keySpace{inParts: true})
	}
	for _, space := range spaces {
		if name, ok := space.storeKey(g.config.Prefix, subject, key); ok {
			names = append(names, name)
		}
	}
	if names == nil && !slices.ContainsFunc(spaces, func(s keySpace) bool { return !s.inParts }) {
		return nil, errors.New("the key is invalid; it has several parts, so pass what idempotency.JoinKey makes of them")
	}
	if names == nil {
		return nil, errors.New("the key is invalid; pass a header's value of " + wire.KeyRule + ", or up to 255 characters from a query or body")
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}
