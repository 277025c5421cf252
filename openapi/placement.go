package openapi

import (
	"slices"
	"strings"

	"github.com/idemgen/idemgen/openapi/internal/tree"
)

// checkPlacement reports the annotations that guard nothing because of where
// they stand or how their key is spelt: their author believes otherwise.
func (r *reading) checkPlacement() {
	known := map[*tree.Node]bool{r.root.Root.Entry(defaultsKey).Key: true}
	for key := range r.annotations {
		known[key] = true
	}
	// An operation that a path shares with a webhook or a GET is annotated for that path.
	for _, key := range r.misplaced {
		if !known[key] {
			r.failf(key, "%s is under webhooks or callbacks, whose requests the API sends and cannot guard; remove it. The receiver of a webhook is an ordinary operation under paths, and is annotated there", annotationKey)
		}
		known[key] = true
	}
	for key, method := range r.ignored {
		if !known[key] {
			r.warnf(key, "%s is ignored on %s, which is safe to retry without a key; remove it", annotationKey, method)
		}
		known[key] = true
	}
	for _, rt := range r.routes {
		for _, p := range slices.Concat(rt.item, rt.op) {
			if entry := p.node.Entry(defaultsKey); entry.Value != nil && !known[entry.Key] {
				r.failf(entry.Key, "%s counts only at the root of the document; move it there, or write %s here", defaultsKey, annotationKey)
				known[entry.Key] = true
			}
		}
	}
	for _, f := range r.files.order {
		// Another API's root document answers for its own annotations.
		if f == r.root || f.Root != nil && dialectOf(f) == nil {
			r.warnOfStrays(f.Root, known)
		}
	}
}

// dataKeys hold names or examples, among which anything may be spelt like an annotation.
var dataKeys = []string{"properties", "headers", "example", "examples", "schema", "schemas", "definitions"}

func (r *reading) warnOfStrays(n *tree.Node, known map[*tree.Node]bool) {
	for _, item := range n.Items {
		r.warnOfStrays(item, known)
	}
	for _, p := range n.Pairs {
		switch {
		case known[p.Key], p.Merge, slices.Contains(dataKeys, p.Name):
		case p.Name == annotationKey:
			r.warnf(p.Key, "%s has no effect here; put it on an operation or a path item that paths leads to, or at the root", p.Name)
		case p.Name == defaultsKey:
			r.warnf(p.Key, "%s has no effect here; move it to the root of the document", p.Name)
		case isNearMiss(p.Name):
			choice, _ := nearest(p.Name, annotationKey, defaultsKey)
			r.warnf(p.Key, "idemgen ignores %s; did you mean %s?", quote(p.Name), choice)
		case !strings.HasPrefix(p.Name, "x-"):
			r.warnOfStrays(p.Value, known)
		}
	}
}

func isNearMiss(name string) bool {
	if len(name) < len(annotationKey)-2 || !strings.ContainsAny(name[:1], "xXi") {
		return false // spares nearly every key the comparison
	}
	_, edits := nearest(name, annotationKey, defaultsKey)
	return edits <= 2
}
