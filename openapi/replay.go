package openapi

import (
	"iter"
	"slices"
	"strings"

	"github.com/idemgen/idemgen/openapi/internal/tree"
)

// eachResponse yields a route's declared responses by status, but for those
// behind a $ref that cannot be followed.
func (rt *route) eachResponse(files *fileSet) iter.Seq2[string, chain] {
	return func(yield func(string, chain) bool) {
		responses := rt.responses.value
		for i, holder := range responses {
			for _, entry := range holder.node.Entries() {
				if !statusKey.MatchString(entry.Name) || responses.find(entry.Name) != i {
					continue
				}
				if response, err := files.follow(holder.child(entry.Name)); err == nil && !yield(entry.Name, response) {
					return
				}
			}
		}
	}
}

// lacksReplayHeader reports whether a response is a 2xx that the replay header can and must be added to.
func (r *reading) lacksReplayHeader(status string, response chain) bool {
	headers := response.child("headers").node
	if status[0] != '2' || !response.last().node.Is(tree.Map) || !headers.IsNull() && !headers.Is(tree.Map) {
		return false
	}
	return !slices.ContainsFunc(headers.Entries(), func(p tree.Pair) bool {
		return p.Name == "$ref" || strings.EqualFold(p.Name, r.settings.ReplayHeader)
	})
}

// addReplayHeaders adds the replay header to the 2xx responses of guarded
// routes. By then, routes that still share their responses want the same, and
// what is left to settle is the single responses that $refs share.
func (d *drafter) addReplayHeaders(shares []*share, settled settlement, own map[*tree.File]bool) {
	var responses []*share
	seen := map[placeID]bool{}
	for _, s := range shares {
		if s.slot != &s.route.responses {
			continue
		}
		for status, response := range s.route.eachResponse(d.files) {
			at := settled.home(s).child(status)
			if !s.direct && s.value.find(status) < len(s.value)-1 {
				at = response[0] // it is written beside a $ref
			}
			if seen[at.id()] {
				continue
			}
			seen[at.id()] = true
			one := &share{
				slot: &slot{
					value: response, views: slices.Concat(chain{at}, response[1:]), firstRef: at,
					want: want{replayHeader: s.want.replayHeader && d.lacksReplayHeader(status, response)},
				},
				direct: len(response) == 1,
				// Other documents may share such a file, and no later run would look for additions there.
				lent: !own[response.last().file],
			}
			one.siblings = []*share{one}
			responses = append(responses, one)
		}
	}
	settled = settle(responses)
	for _, s := range settled.detached {
		at := s.firstRef
		d.of(at.file).Replace(at.keys, d.files.flatten(s.value[0], at.file))
	}
	for _, s := range settled.additions {
		header := d.describedHeader("True if this is the stored response of an earlier request with the same key.", schemaOf("boolean"))
		d.open(s.target().child("headers"), tree.Map, "content", "schema").Set(d.settings.ReplayHeader, marked(header))
	}
}
