package idempotency

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"time"

	"github.com/idemgen/idemgen/runtime/internal/attempt"
	"github.com/idemgen/idemgen/runtime/internal/body"
	"github.com/idemgen/idemgen/runtime/internal/exchange"
	"github.com/idemgen/idemgen/runtime/internal/fingerprint"
	"github.com/idemgen/idemgen/runtime/internal/record"
	"github.com/idemgen/idemgen/runtime/internal/wire"
)

// plan binds policy to the guard. It panics like [Guard.Middleware].
func (g *Guard) plan(policy Policy) *exchange.Plan {
	switch {
	case g == nil || g.keeper == nil:
		panic("idempotency: the guard is nil or zero; pass one made by idempotency.New")
	case policy.ErrorSchema && g.config.ErrorBody == nil:
		panic("idempotency: the document sets errorSchema; set Config.ErrorBody to a function that returns a value of that schema")
	case policy.Scope == ScopeOperation && policy.Operation == "":
		panic(`idempotency: ScopeOperation needs Policy.Operation; set it to the method and path template, such as "POST /charges"`)
	case policy.TTL != 0 && policy.TTL < time.Millisecond:
		panic(fmt.Sprintf("idempotency: Policy.TTL is %v; use a millisecond or more, or 0 for 24 hours", policy.TTL))
	}
	policy = policy.withDefaults()
	place, err := policy.place()
	if err != nil {
		panic(err.Error())
	}
	if place.Header != "" {
		place.Header = canonical(place.Header)
	}
	for i, part := range place.Parts {
		if part.Header != "" {
			place.Parts[i].Header = canonical(part.Header)
		}
	}
	op := &exchange.Plan{
		Terms:        g.terms(policy.Operation, record.Response, policy.TTL),
		Rules:        policy.rules(place),
		Key:          place,
		Required:     policy.Required,
		NoBody:       policy.NoBody,
		Replay:       exchange.Replay(policy.Replay),
		ReplayHeader: canonical(policy.ReplayHeader),
		MaxRequest:   g.config.MaxRequestBytes,
		DocsURL:      g.config.DocsURL,
		Observe:      g.observer(policy.Operation),
	}
	op.Grace, op.AtMostOnce = g.config.DisconnectGrace, policy.Replay == ReplayAll
	op.Proceed = policy.OnStoreFailure == ProceedOnStoreFailure
	if policy.Scope == ScopeOperation {
		op.Scope = policy.Operation
	}
	if errorBody := g.config.ErrorBody; errorBody != nil {
		op.ErrorBody = func(p exchange.Problem) any { return errorBody(Problem(p)) }
	}
	g.unused.Stop()
	g.spaces.Store(keySpace{operation: policy.Operation, scope: op.Scope, inHeader: place.Header != "", inParts: place.Parts != nil}, true)
	return op
}

func (g *Guard) terms(operation string, replays record.Kind, ttl time.Duration) attempt.Terms {
	return attempt.Terms{Keeper: g.keeper, Operation: operation, Replays: replays, TTL: ttl}
}

func (g *Guard) observer(operation string) func(context.Context, wire.Outcome) {
	return func(ctx context.Context, outcome wire.Outcome) {
		if g.config.Observe != nil {
			g.config.Observe(ctx, Event{Operation: operation, Outcome: string(outcome)})
		}
	}
}

// place returns where the key is, for a policy with its defaults.
func (p Policy) place() (place exchange.Place, err error) {
	if len(p.KeyParts) > 0 {
		place.Parts, err = p.partPlaces()
		return place, err
	}
	if p.KeyQuery != "" && p.KeyBody != "" || p.Header != "" && p.KeyQuery+p.KeyBody != "" {
		return place, errors.New("idempotency: the policy has its key in two places; set one of Header, KeyQuery and KeyBody")
	}
	place.Header, place.Query = p.Header, p.KeyQuery
	if p.KeyBody != "" {
		place.Body, err = pointer(p.KeyBody)
	}
	return place, err
}

func (p Policy) partPlaces() ([]exchange.Place, error) {
	switch {
	case p.Header+p.KeyQuery+p.KeyBody != "":
		return nil, errors.New("idempotency: the policy has its key in two places; beside KeyParts, set none of Header, KeyQuery and KeyBody")
	case len(p.KeyParts) == 1:
		return nil, errors.New("idempotency: KeyParts has one part; add another, or set Header, KeyQuery or KeyBody instead")
	}
	places, seen := make([]exchange.Place, len(p.KeyParts)), map[KeyPart]bool{}
	for i, part := range p.KeyParts {
		if all := part.Header + part.Query + part.Body; all == "" || all != cmp.Or(part.Header, part.Query, part.Body) {
			return nil, fmt.Errorf("idempotency: KeyParts[%d] does not have one place; set one of Header, Query and Body", i)
		}
		var err error
		if places[i], err = (Policy{Header: part.Header, KeyQuery: part.Query, KeyBody: part.Body}).place(); err != nil {
			return nil, err
		}
		if part.Header = http.CanonicalHeaderKey(part.Header); seen[part] {
			return nil, fmt.Errorf("idempotency: KeyParts has %v twice; remove one", places[i])
		}
		seen[part] = true
	}
	return places, nil
}

// rules returns what counts in a fingerprint. It panics like [Guard.Middleware].
func (p Policy) rules(key exchange.Place) fingerprint.Rules {
	rules := fingerprint.Rules{Mode: fingerprint.Mode(p.Fingerprint), IgnoreQuery: slices.Clone(p.IgnoreQuery)}
	for _, name := range p.Headers {
		rules.Headers = append(rules.Headers, canonical(name))
	}
	slices.Sort(rules.Headers)
	rules.Headers = slices.Compact(rules.Headers)

	for _, text := range p.IgnoreBody {
		ignored, err := pointer(text)
		if err != nil {
			panic(err.Error())
		}
		rules.IgnoreBody = append(rules.IgnoreBody, ignored)
	}
	ignores := func(place exchange.Place) bool {
		return place.Query != "" && slices.Contains(p.IgnoreQuery, place.Query) ||
			slices.ContainsFunc(rules.IgnoreBody, func(ignored body.Pointer) bool {
				return slices.Equal(ignored, place.Body[:min(len(ignored), len(place.Body))])
			})
	}
	switch {
	case ignores(key) || slices.ContainsFunc(key.Parts, ignores):
		panic("idempotency: the policy ignores its own key; take that out of IgnoreQuery or IgnoreBody")
	case p.Fingerprint == FingerprintBytes && len(p.IgnoreQuery)+len(p.IgnoreBody) > 0:
		panic("idempotency: FingerprintBytes can ignore nothing; use FingerprintContent, or remove IgnoreQuery and IgnoreBody")
	}
	return rules
}

func pointer(text string) (body.Pointer, error) {
	p, err := body.ParsePointer(text)
	if err != nil {
		return nil, fmt.Errorf(`idempotency: the policy has %q for a place in the body; write a JSON Pointer such as "/id": %w`, text, err)
	}
	return p, nil
}

var headerName = regexp.MustCompile("^[!#$%&'*+.^_`|~0-9A-Za-z-]+$")

func canonical(name string) string {
	if !headerName.MatchString(name) {
		panic(fmt.Sprintf("idempotency: the policy has %q for a header's name; use letters, digits and hyphens", name))
	}
	return http.CanonicalHeaderKey(name)
}
