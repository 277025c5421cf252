// Package rewrite turns the text of a file into the text of a wanted tree by
// inserting, and takes such insertions away again.
//
// A caller states what the file should mean, in a [Draft]. [Apply] walks the
// file and the draft side by side and writes whatever the file lacks, whether
// because it is new or because an alias or a merge key would bring something
// else. [Undo] needs only the marks that this leaves in the file.
package rewrite

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/idemgen/idemgen/openapi/internal/tree"
)

// The marks are a stored format: every later release must undo a file that holds
// them, and find the same sums.
//
// A mark, x-idemgen: true, says that its mapping was added. It means nothing
// outside these places, which each version of the format extends:
//
//  1. A header parameter, a 400, 409 or 422, or a schema named IdempotencyProblem….
//  2. A query parameter with maxLength: 255, a boolean response header, or a 401,
//     413, 429 or 503 that has Idempotency-Error.
//  3. A 500 that has Idempotency-Error.
//  4. For Swagger 2.0, a query parameter or header as in version 2, that has a
//     description and no schema.
//
// A note says what was replaced:
//
//   - x-idemgen-KEY: {was, sum}, beside KEY, says that the value of KEY was filled,
//     replaced or copied in.
//   - x-idemgen-self: {was, sum} says the same of the path item, operation or
//     response that holds it.
//   - x-idemgen-ref, in place of a $ref key, is the $ref that the copied keys beside
//     it stand in for.
//
// The field was is the exact text that followed the key's colon, such as " *paging",
// " []" or "", with the file's line break written \n. A note without it says that the
// key was not there. The field sum marks a copy. It is 12 hexadecimal digits of a
// SHA-256 over the copy's values, leaving out additions, the order of keys, and the
// folders in references.
//
// A parameters, responses, headers, components, schemas or definitions that holds only
// additions, and has no note, was created for them and goes with them.
const (
	// Mark is the key, with the value true, of every addition.
	Mark = "x-idemgen"
	// RefNote is the key that a $ref is renamed to while a copy stands in for it.
	RefNote = notePrefix + "ref"
	// SchemaName starts the name of the added schema.
	SchemaName = "IdempotencyProblem"

	notePrefix = Mark + "-"          // with a key's name: the note about that key, beside it
	selfNote   = notePrefix + "self" // the note about the mapping that holds it
	wasField   = "was"               // in a note: the text that followed the key's colon
	sumField   = "sum"               // in a note: the digest of a copy, as it was made
)

// Statuses are the responses that may be added.
var Statuses = [...]string{"400", "401", "409", "413", "422", "429", "500", "503"}

// ErrorHeader is declared by every response that is added under publish: full.
const ErrorHeader = "Idempotency-Error"

// IsMinimal reports whether a response is added without publish: full too.
func IsMinimal(status string) bool { return status == "400" || status == "409" || status == "422" }

// isContainer reports whether a key is one that is created to hold additions.
func isContainer(name string) bool {
	return isFirstContainer(name) || name == "headers" || name == "definitions"
}

// isFirstContainer reports whether a key is a container in format 1.
func isFirstContainer(name string) bool {
	return name == "parameters" || name == "responses" || name == "components" || name == "schemas"
}

func isNote(name string) bool { return strings.HasPrefix(name, notePrefix) }

func isMarked(n *tree.Node) bool { return n.Get(Mark).IsTrue() }

// isAddedItem reports whether a list's item is an addition. The mark counts
// only on what has an addition's shape, so a stray one deletes nothing.
func isAddedItem(n *tree.Node) bool {
	in := n.Get("in").Text()
	return isMarked(n) && (in == "header" || in == "query" && schemaOf(n).Get("maxLength").Text() == "255")
}

// isAddedHeader reports whether a value is the replay header, which may have any name.
func isAddedHeader(n *tree.Node) bool {
	return isMarked(n) && n.Get("in") == nil && schemaOf(n).Get("type").Text() == "boolean"
}

// schemaOf returns the schema of a parameter or a header. In Swagger 2.0 that is the
// object itself, and an added one always has a description.
func schemaOf(n *tree.Node) *tree.Node {
	if n.Get("schema") == nil && n.Get("description") != nil {
		return n
	}
	return n.Get("schema")
}

// isAdded reports whether an entry is an addition, or a container of nothing else.
func isAdded(name string, value *tree.Node) bool {
	if IsMinimal(name) || strings.HasPrefix(name, SchemaName) {
		return isMarked(value)
	}
	if slices.Contains(Statuses[:], name) {
		return isMarked(value) && value.Get("headers").Get(ErrorHeader) != nil
	}
	if !isContainer(name) || isEmpty(value) {
		return isAddedHeader(value)
	}
	return !slices.ContainsFunc(value.Elements(), func(n *tree.Node) bool { return !isAddedItem(n) }) &&
		!slices.ContainsFunc(value.Entries(), func(p tree.Pair) bool { return !isAdded(p.Name, p.Value) })
}

func isEmpty(n *tree.Node) bool { return len(n.Items)+len(n.Entries()) == 0 }

// Digest identifies the author's part of a value, however it is formatted and
// wherever its file is moved.
func Digest(n *tree.Node) string {
	hash := sha256.New()
	digest(hash, "", n)
	return hex.EncodeToString(hash.Sum(nil)[:6])
}

func digest(w io.Writer, name string, n *tree.Node) {
	switch n.Kind {
	case tree.List:
		fmt.Fprint(w, "[")
		for _, item := range slices.DeleteFunc(n.Elements(), isAddedItem) {
			digest(w, "", item)
		}
		fmt.Fprint(w, "]")
	case tree.Map:
		entries := slices.DeleteFunc(slices.Clone(n.Entries()), func(p tree.Pair) bool {
			// Later containers count even when empty, since the sums of format 1 have them.
			return isNote(p.Name) || isAdded(p.Name, p.Value) || isFirstContainer(p.Name) && isEmpty(p.Value)
		})
		slices.SortFunc(entries, func(a, b tree.Pair) int { return strings.Compare(a.Name, b.Name) })
		fmt.Fprint(w, "{")
		for _, p := range entries {
			fmt.Fprintf(w, "%d:%s", len(p.Name), p.Name)
			within := p.Name
			if name == "mapping" {
				within = "$ref"
			}
			digest(w, within, p.Value)
		}
		fmt.Fprint(w, "}")
	default:
		value := n.Value
		if name == "$ref" || name == "operationRef" || name == "externalValue" {
			if _, fragment, ok := strings.Cut(value, "#"); ok {
				value = fragment
			} else {
				value = path.Base(value)
			}
		}
		fmt.Fprintf(w, "%d:%s", len(value), value)
	}
}

// Equal reports whether two values mean the same. Notes do not count, nor does
// the order of keys, nor where in its list an added item stands.
func Equal(a, b *tree.Node) bool { return differ(a, b) == nil }

// differ returns the innermost part of want that has a position and that got
// does not equal, or nil.
func differ(got, want *tree.Node) *tree.Node {
	if got == want {
		return nil
	}
	if got == nil || got.Kind != want.Kind || got.Value != want.Value || got.Tag != want.Tag || len(got.Items) != len(want.Items) {
		return want
	}
	inner := func(got, child *tree.Node) *tree.Node {
		at := differ(got, child)
		if at != nil && (at.File == nil || at.File != want.File) {
			return want
		}
		return at
	}
	if want.Kind == tree.List {
		items := addedLast(got)
		for i, item := range addedLast(want) {
			if at := inner(items[i], item); at != nil {
				return at
			}
		}
	}
	for _, p := range want.Entries() {
		if isNote(p.Name) {
			continue
		}
		if at := inner(got.Get(p.Name), p.Value); at != nil {
			return at
		}
	}
	for _, p := range got.Entries() {
		if !isNote(p.Name) && want.Get(p.Name) == nil {
			return want
		}
	}
	return nil
}

func addedLast(list *tree.Node) []*tree.Node {
	items := slices.DeleteFunc(list.Elements(), isAddedItem)
	for _, item := range list.Items {
		if isAddedItem(item.Resolve()) {
			items = append(items, item.Resolve())
		}
	}
	return items
}
