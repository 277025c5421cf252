package openapi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/getkin/kin-openapi/openapi2"
	"github.com/getkin/kin-openapi/openapi2conv"
	"github.com/getkin/kin-openapi/openapi3"

	"github.com/idemgen/idemgen/internal/source"
	"github.com/idemgen/idemgen/openapi/internal/rewrite"
	"github.com/idemgen/idemgen/openapi/internal/tree"
)

// errUnchecked is for a document that kin-openapi cannot judge, such as one that it would fetch a URL for.
var errUnchecked = errors.New("the document cannot be validated")

// validate refuses a result that kin-openapi rejects although it accepts the input.
func (p *publication) validate() {
	if !slices.ContainsFunc(p.outputs, func(out output) bool { return out.to != out.from || out.file != p.files.load(out.from).file }) {
		return // the result is the input
	}
	written := map[string]*tree.File{}
	for _, out := range p.outputs {
		written[source.Absolute(out.to)] = out.file
	}
	input := func(path string) *tree.File { return p.files.load(path).file }
	err := validate(p.reading.dialect, p.outputs[0].to, func(path string) *tree.File {
		if f := written[source.Absolute(path)]; f != nil {
			return f
		}
		return input(path)
	})
	if err != nil && !errors.Is(err, errUnchecked) && validate(p.reading.dialect, p.root.Path, input) == nil {
		p.fail(p.root.Errorf(0, "the document is valid, but would not be with idemgen's additions (%s); check errorSchema, or declare that part yourself", source.OneLine(err.Error())))
	}
}

// validate loads and validates a document with kin-openapi, which gets only
// files that have parsed within the limits.
func validate(d dialect, path string, parsed func(path string) *tree.File) (err error) {
	// A fault in a part that idemgen does not need must not stop it, even one that the library trips over.
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("kin-openapi: %v", cause)
		}
	}()
	document, err := d.load(path, parsed)
	if err != nil {
		return err
	}
	// Examples, defaults and the author's own schemas are known to be unchanged, and
	// cost the most: schemas that refer to each other take time by the square of their number.
	if document.Components != nil {
		for _, schema := range document.Components.Schemas {
			if schema != nil && schema.Value != nil && schema.Value.Extensions[rewrite.Mark] == nil {
				*schema.Value = openapi3.Schema{}
			}
		}
	}
	return document.Validate(context.Background(), openapi3.DisableExamplesValidation(), openapi3.DisableSchemaDefaultsValidation())
}

func (openAPI3) load(path string, parsed func(path string) *tree.File) (*openapi3.T, error) {
	loader := openapi3.NewLoader()
	loader.ReadFromURIFunc = func(_ *openapi3.Loader, location *url.URL) ([]byte, error) {
		if location.Scheme != "" || location.Host != "" {
			return nil, errUnchecked
		}
		f := parsed(filepath.FromSlash(location.Path))
		if f == nil {
			return nil, fmt.Errorf("cannot read %s", location.Path)
		}
		return []byte(f.Text), nil
	}
	return loader.LoadFromFile(filepath.Clean(path))
}

// load converts the root file, since kin-openapi validates only OpenAPI 3. The
// conversion drops a path item's $ref, and so what a copy of its target is to be compared with.
func (swagger2) load(path string, parsed func(path string) *tree.File) (*openapi3.T, error) {
	root := parsed(path).Root.Clone().Set("swagger", tree.NewString("2.0"))
	if slices.ContainsFunc(root.Get("paths").Entries(), func(p tree.Pair) bool { return p.Name == "$ref" || p.Value.Get("$ref") != nil }) {
		return nil, errUnchecked
	}
	definitions := tree.NewMap()
	for _, p := range root.Get("definitions").Entries() {
		if p.Value.Get(rewrite.Mark) == nil {
			p.Value = tree.NewMap()
		}
		definitions.Put(p)
	}
	data, err := json.Marshal(convertible(root.Set("definitions", definitions)))
	if err != nil {
		return nil, err
	}
	var document openapi2.T
	if err := json.Unmarshal(data, &document); err != nil {
		return nil, err
	}
	return openapi2conv.ToV3(&document)
}

// convertibleRef matches the $refs that lead to the same object after the conversion.
var convertibleRef = regexp.MustCompile(`^#/(definitions|parameters|responses)/[^/]+$`)

// convertible returns a value as package json holds it, without the $refs that the conversion would break.
func convertible(n *tree.Node) any {
	switch n.Kind {
	case tree.Null:
		return nil
	case tree.Bool, tree.Number:
		return json.RawMessage(n.Value)
	case tree.List:
		items := make([]any, len(n.Items))
		for i, item := range n.Elements() {
			items[i] = convertible(item)
		}
		return items
	case tree.Map:
		members := make(map[string]any, len(n.Entries()))
		for _, p := range n.Entries() {
			if p.Name != "$ref" || convertibleRef.MatchString(p.Value.Value) {
				members[p.Name] = convertible(p.Value)
			}
		}
		return members
	}
	return n.Value
}
