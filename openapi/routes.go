package openapi

import (
	"slices"
	"strings"

	"github.com/idemgen/idemgen/openapi/internal/tree"
)

var (
	unsafeMethods = []string{"post", "put", "patch", "delete"}
	safeMethods   = []string{"get", "head", "options", "trace", "query"}
)

const additionalOperations = "additionalOperations"

func isMethod(key string) bool {
	return slices.Contains(unsafeMethods, key) || slices.Contains(safeMethods, key)
}

// A route is one method of one path, webhook or callback. Several routes may
// lead to one operation, and each must come out of a rewrite with what it alone
// is due, so even those that cannot be guarded are kept.
type route struct {
	path   string
	keys   []string // from the path item to the operation; none for the path item itself
	item   chain
	op     chain
	listed bool // it is one of Document.Operations

	annotation // the nearest, with its policy settled against a declared key

	parameters, responses slot
	undeclared            keyPlaces      // the parts of the key that parameters is to gain
	unguardedHeader       string         // the key's, if it is declared and there is no annotation
	covering              map[byte]place // by a status's first digit, the content of the range or default that covers it
}

func (rt *route) isGuarded() bool { return rt.policy != nil }

func (rt *route) method() string {
	if len(rt.keys) > 1 {
		return rt.keys[1]
	}
	return strings.ToUpper(rt.keys[0])
}

func (rt *route) String() string { return rt.method() + " " + rt.path }

// holder returns the index in item of the path item that declares the operation.
func (rt *route) holder() int { return rt.item.find(rt.keys...) }

func (rt *route) methodKey() *tree.Node {
	last := len(rt.keys) - 1
	return rt.item[rt.holder()].child(rt.keys[:last]...).node.Entry(rt.keys[last]).Key
}

func (rt *route) operation() Operation {
	key := rt.methodKey()
	op := Operation{
		Method:    rt.method(),
		Path:      rt.path,
		ID:        rt.op.child("operationId").node.Text(),
		Summary:   rt.op.child("summary").node.Text(),
		Position:  positionOf(key.File, key.Start),
		Annotated: rt.key != nil,

		UnguardedHeader: rt.unguardedHeader,
	}
	for _, tag := range rt.op.child("tags").node.Elements() {
		op.Tags = append(op.Tags, tag.Value)
	}
	if rt.isGuarded() {
		policy := *rt.policy
		policy.Headers, policy.KeyParts = slices.Clone(policy.Headers), slices.Clone(policy.KeyParts)
		policy.IgnoreQuery, policy.IgnoreBody = slices.Clone(policy.IgnoreQuery), slices.Clone(policy.IgnoreBody)
		op.Policy = &policy
	}
	own := rt.item[0]
	for _, p := range rt.item[1 : rt.holder()+1] {
		last := len(p.keys) - 1
		if p.file == own.file && last == len(own.keys)-1 && slices.Equal(p.keys[:last], own.keys[:last]) && strings.HasPrefix(p.keys[last], "/") {
			op.AliasOf = p.keys[last]
		}
	}
	return op
}

func (r *reading) readPaths(p place) {
	paths, err := r.files.follow(p)
	r.hidden(err, r.atRoot)
	r.paths = paths
	if n := paths.last().node; !n.IsNull() && !n.Is(tree.Map) {
		r.failf(n, "paths is %s; write a mapping from each path to its operations", describe(n))
	}
	for i, holder := range paths {
		for _, entry := range holder.node.Entries() {
			if entry.Name == "$ref" || strings.HasPrefix(entry.Name, "x-") || paths.find(entry.Name) != i {
				continue
			}
			item, err := r.files.follow(holder.child(entry.Name))
			nearest := r.nearestAnnotation(item).or(r.atRoot)
			r.above[entry.Name] = nearest
			r.hidden(err, nearest)
			routes := r.routesOf(entry.Name, item)
			for _, rt := range routes {
				r.readRoute(rt, nearest)
			}
			if nearest.policy != nil || slices.ContainsFunc(routes, (*route).isGuarded) {
				r.refuseRepeats(holder.node, entry.Name)
			}
		}
	}
}

// hidden deals with a $ref that cannot be followed to a path item or an
// operation. That is an error if an annotation covers it or may be behind it.
func (r *reading) hidden(err *tree.Error, covering annotation) {
	switch {
	case err == nil:
	case err.Cause == tree.Limit, covering.policy != nil, err.Cause == tree.Syntax && strings.Contains(err.File.Text, annotationKey):
		r.fail(err)
	case err.Cause != tree.Remote:
		r.warnings = append(r.warnings, err)
	}
}

// routesOf adds a route for each operation of a path item, and returns those.
func (r *reading) routesOf(path string, item chain) []*route {
	var routes []*route
	add := func(holder int, keys ...string) {
		if op := item[holder].child(keys...); item.find(keys...) == holder && op.node.Is(tree.Map) {
			routes = append(routes, &route{path: path, keys: keys, item: item, op: chain{op}})
		}
	}
	for i, p := range item {
		for _, entry := range p.node.Entries() {
			if isMethod(entry.Name) {
				add(i, entry.Name)
			}
		}
		for _, entry := range p.node.Get(additionalOperations).Entries() {
			add(i, additionalOperations, entry.Name)
		}
	}
	r.routes = append(r.routes, routes...)
	// The path item's own parameters may be a list that an operation shares, and must not grow with it.
	if item.find("parameters") >= 0 {
		shared := &route{path: path, item: item[:1], op: item}
		shared.parameters, shared.responses = r.slotOf(shared, "parameters"), r.slotOf(shared, "responses")
		r.routes = append(r.routes, shared)
	}
	return routes
}

// trace follows a route's $refs, and returns the error of one that hides the operation itself.
func (r *reading) trace(rt *route) (err *tree.Error) {
	rt.op, err = r.files.follow(rt.op[0])
	rt.parameters = r.slotOf(rt, "parameters")
	rt.responses = r.slotOf(rt, "responses")
	r.readCallbacks(rt.op.child("callbacks"))
	return err
}

func (r *reading) readRoute(rt *route, above annotation) {
	r.served = append(r.served, rt.String())
	err := r.trace(rt)
	if slices.Contains(safeMethods, strings.ToLower(rt.method())) {
		for _, p := range rt.op {
			if entry := p.node.Entry(annotationKey); entry.Value != nil {
				r.ignored[entry.Key] = rt.method()
			}
		}
		return
	}
	rt.listed = true
	rt.annotation = r.nearestAnnotation(rt.op).or(inheritedBy(rt.keys[0], above))
	r.hidden(err, rt.annotation)
	if rt.isGuarded() && err == nil {
		r.readDeclared(rt)
	} else if rt.key == nil {
		r.checkUnguardedHeader(rt)
	}
}

// inheritedBy returns what the operation under a path item's key takes from the annotation above it.
func inheritedBy(key string, above annotation) annotation {
	if slices.Contains(unsafeMethods, key) {
		return above
	}
	return annotation{}
}

// nearestAnnotation reads every annotation along a chain, and returns the first.
func (r *reading) nearestAnnotation(c chain) (nearest annotation) {
	for _, p := range c {
		entry := p.node.Entry(annotationKey)
		if entry.Value == nil {
			continue
		}
		a, known := r.annotations[entry.Key]
		if !known {
			a = r.readAnnotation(entry, r.defaults)
			r.annotations[entry.Key] = a
			r.refuseRepeats(p.node, annotationKey)
			r.checkSplitShortForm(p.node)
		}
		nearest = nearest.or(a)
	}
	return nearest
}

func (a annotation) or(farther annotation) annotation {
	if a.key == nil {
		return farther
	}
	return a
}

// checkSplitShortForm catches {x-idempotent: required, 48h}, in which YAML takes the ttl for a key.
func (r *reading) checkSplitShortForm(mapping *tree.Node) {
	for i, p := range mapping.Pairs[min(1, len(mapping.Pairs)):] {
		if previous := mapping.Pairs[i]; previous.Name == annotationKey && p.Colon == 0 && p.Value.IsNull() {
			r.failf(p.Key, "between braces a comma ends the value of %s, so %s is a key of its own; put the whole short form in quotes", annotationKey, quote(p.Name))
		}
	}
}

// readCallbacks reads a mapping from names to callbacks.
func (r *reading) readCallbacks(callbacks place) {
	for _, entry := range callbacks.node.Entries() {
		if entry.Name == annotationKey {
			r.misplaced = append(r.misplaced, entry.Key)
		}
		callback, _ := r.files.follow(callbacks.child(entry.Name))
		r.readCallback(callback.last())
	}
}

// readCallback reads a callback or the webhooks: path items for requests that the API sends.
func (r *reading) readCallback(callback place) {
	// Only a $ref can lead back to a callback, and it leads to the same place each time.
	if callback.node == nil || r.callbacks[callback.id()] {
		return
	}
	r.callbacks[callback.id()] = true
	places := chain{callback}
	for _, entry := range callback.node.Entries() {
		item, _ := r.files.follow(callback.child(entry.Name))
		places = append(places, item...)
		for _, rt := range r.routesOf(entry.Name, item) {
			_ = r.trace(rt) // nothing behind a broken $ref is needed here
			places = append(places, rt.op...)
		}
	}
	for _, p := range places {
		if entry := p.node.Entry(annotationKey); entry.Value != nil {
			r.misplaced = append(r.misplaced, entry.Key)
		}
	}
}
