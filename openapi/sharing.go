package openapi

import (
	"cmp"
	"regexp"
	"slices"
	"time"

	"github.com/idemgen/idemgen/openapi/internal/rewrite"
	"github.com/idemgen/idemgen/openapi/internal/tree"
)

// A slot is a value that may be added to: a route's parameters or responses, or one response.
type slot struct {
	value chain       // ends where the value is, or would be created
	fault *tree.Error // why value does not reach its end

	// views are the places that the slot is seen at: under the route's own path
	// first, then after each $ref on the way, and so last where the value is.
	views []place
	// firstRef is the mapping that holds the first of these $refs.
	firstRef place

	want want
}

// A want is what a slot lacks. Two slots that lack the same additions have
// equal wants, and one that lacks none has the zero value.
type want struct {
	key      keyWords      // which parameters or responses are to name
	parts    string        // the spelling of those that are to get a parameter
	required bool          // of a parameter
	ttl      time.Duration // of a parameter

	statuses     statusSet
	replayHeader bool // in a response, or in some of the responses
}

// A statusSet says which of [rewrite.Statuses] are meant.
type statusSet [len(rewrite.Statuses)]bool

func (r *reading) slotOf(rt *route, name string) (s slot) {
	holder := rt.op.find(name)
	if holder < 0 {
		holder = len(rt.op) - 1
	}
	s.value, s.fault = r.files.follow(rt.op[holder].child(name))

	s.views = []place{rt.item[0].child(rt.keys...).child(name)}
	pass := func(c chain, keys ...string) {
		for _, p := range c[1:] {
			if len(s.views) == 1 {
				s.firstRef = c[0]
			}
			s.views = append(s.views, p.child(keys...))
		}
	}
	pass(rt.item[:rt.holder()+1], append(slices.Clone(rt.keys), name)...)
	pass(rt.op[:holder+1], name)
	pass(s.value)
	return s
}

// A share is a slot while it is being settled where its additions go.
type share struct {
	*slot
	route    *route
	direct   bool     // no $ref lies, or will lie, between the first view and the value
	siblings []*share // those that a copy may take along, itself included
	lent     bool     // the value is in a file that takes no additions
}

// sharesOf returns the shares of each route: its parameters, then its responses.
func sharesOf(routes []*route) (shares []*share) {
	byPath := map[placeID][]*share{}
	for _, rt := range routes {
		for _, slot := range []*slot{&rt.parameters, &rt.responses} {
			s := &share{slot: slot, route: rt, direct: len(slot.views) == 1}
			shares = append(shares, s)
			byPath[rt.item[0].id()] = append(byPath[rt.item[0].id()], s)
		}
	}
	for _, s := range shares {
		s.siblings = byPath[s.route.item[0].id()]
	}
	return shares
}

// target returns where the slot's additions are written.
func (s *share) target() place {
	if s.direct {
		return s.views[0]
	}
	return s.views[len(s.views)-1]
}

// A settlement says where additions go.
type settlement struct {
	additions []*share           // the slots to add to, each place once
	detached  []*share           // those whose firstRef gives way to a copy, innermost first
	owners    map[placeID]*share // by first view
}

// source returns the direct slot that s leads to, or nil if it leads out of all paths.
func (t settlement) source(s *share) *share {
	for _, view := range s.views {
		if owner := t.owners[view.id()]; owner != nil && owner.direct {
			return owner
		}
	}
	return nil
}

// home returns where the value that s leads to will stand.
func (t settlement) home(s *share) place { return cmp.Or(t.source(s), s).target() }

// settle decides where additions go. A value that $refs share gets them where it
// stands if all who share it want the same, or else if its own path wants them.
// Each slot that would then see the wrong thing is detached from it.
func settle(shares []*share) settlement {
	t := settlement{owners: map[placeID]*share{}}
	agreed := map[placeID]want{} // by last view: what all who reach it want, or nothing
	for _, s := range shares {
		t.owners[s.views[0].id()] = s
		if earlier, seen := agreed[s.target().id()]; s.lent || seen && earlier != s.want {
			agreed[s.target().id()] = want{}
		} else {
			agreed[s.target().id()] = s.want
		}
	}

	// Detaching a path changes what those that refer to it see, so those come after it.
	shares = slices.SortedStableFunc(slices.Values(shares), func(a, b *share) int { return cmp.Compare(len(a.views), len(b.views)) })
	for again := true; again; {
		again = false
		for _, s := range shares {
			sees := agreed[s.target().id()]
			if owner := t.source(s); owner != nil {
				sees = owner.want
			}
			if sees != s.want {
				s.detach()
				t.detached, again = append(t.detached, s), true
			}
		}
	}
	slices.SortStableFunc(t.detached, func(a, b *share) int { return cmp.Compare(len(b.firstRef.keys), len(a.firstRef.keys)) })

	taken := map[placeID]bool{}
	for _, s := range shares {
		if s.want != (want{}) && (s.direct || t.source(s) == nil) && !taken[s.target().id()] {
			t.additions, taken[s.target().id()] = append(t.additions, s), true
		}
	}
	return t
}

// detach makes s direct, along with those of its siblings that are under the same $ref.
func (s *share) detach() {
	at := s.firstRef
	for _, sibling := range s.siblings {
		if keys := sibling.views[0].keys; len(keys) >= len(at.keys) && slices.Equal(keys[:len(at.keys)], at.keys) {
			sibling.direct = true
		}
	}
}

// flatten returns the path item, operation, parameters, responses or response at
// p as it must be written in the file to, with no $ref left down to parameters
// and responses.
func (s *fileSet) flatten(p place, to *tree.File) *tree.Node {
	return flattener{files: s, to: to}.flatten(p, belowPathItem)
}

// belowPathItem counts an operation, and its parameters or responses.
const belowPathItem = 2

type flattener struct {
	files *fileSet
	to    *tree.File

	// comparing also evens out what a replay header may have changed: each
	// response's $ref, and its headers if they are empty.
	comparing bool
}

var statusKey = regexp.MustCompile(`^([1-5][0-9Xx]{2}|default)$`)

func (f flattener) flatten(p place, levels int) *tree.Node {
	c, err := f.files.follow(p)
	if err != nil {
		return f.files.carry(p, f.to)
	}
	if !c.last().node.Is(tree.Map) {
		return f.files.carry(c.last(), f.to)
	}
	flat := tree.NewMap()
	for _, holder := range c {
		for _, entry := range holder.node.Entries() {
			if entry.Name == "$ref" || flat.Get(entry.Name) != nil {
				continue
			}
			child := holder.child(entry.Name)
			switch {
			case f.comparing && entry.Name == "headers" && len(child.node.Entries()) == 0:
				continue
			case f.comparing && levels >= 0 && statusKey.MatchString(entry.Name):
				entry.Value = f.flatten(child, -1)
			case levels > 0 && (isMethod(entry.Name) || entry.Name == "parameters" || entry.Name == "responses"):
				entry.Value = f.flatten(child, levels-1)
			case levels > 0 && entry.Name == additionalOperations && child.node.Is(tree.Map):
				entry.Value = child.node.Clone()
				for _, op := range child.node.Entries() {
					entry.Value.Set(op.Name, f.flatten(child.child(op.Name), levels-1))
				}
			default:
				entry.Value = f.files.carry(child, f.to)
			}
			flat.Put(entry)
		}
	}
	return flat
}

// checkCopies refuses to drop a copy that holds an edit which its source lacks.
func (r *reading) checkCopies() {
	for _, c := range r.files.copies {
		holder, _ := r.files.follow(place{file: c.Holder.File, node: c.Holder})
		for _, entry := range c.Entries {
			if !r.files.alike(entry.Name, place{file: c.Holder.File, node: entry.Value}, holder.child(entry.Name)) {
				r.failf(c.Note, "%s is a copy that idemgen made, and it has been edited; make the same edit where it was copied from, or delete the %s note to keep it as your own",
					quote(entry.Name), c.Note.Value)
			}
		}
	}
}

// alike reports whether two values for a key differ only in additions, and in
// which of their $refs have been detached.
func (s *fileSet) alike(name string, a, b place) bool {
	digest := func(p place) string {
		holder := tree.NewMap()
		if p.node != nil {
			holder.Set(name, flattener{files: s, to: a.file, comparing: true}.flatten(p, belowPathItem))
		}
		return rewrite.Digest(holder)
	}
	return digest(a) == digest(b)
}
