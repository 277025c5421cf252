package openapi

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/idemgen/idemgen/internal/source"
	"github.com/idemgen/idemgen/openapi/internal/rewrite"
	"github.com/idemgen/idemgen/openapi/internal/tree"
)

// Publish returns the published document, to be written at dest: the document
// with the key's parameter and the guard's responses inserted, and with relative
// $refs that resolve from there.
//
// The result is one file, unless guarded operations live in other files than
// the root. Then dest is a folder that mirrors the document's files, and the
// root comes first. An empty dest means <stem>.gen<ext>, or the folder
// <stem>.gen, beside the document. No file of the document is ever among the
// results. The error is of type [Errors].
//
// The folder mirrors the smallest one that holds the root and those files. The
// references that are adjusted are $ref, operationRef, externalValue, a
// discriminator's mapping, and errorSchema. In an example, a $ref is adjusted only
// if it names a file that exists. Under an $id none is, nor in a document whose
// $self is a URL or starts with a slash, since that is their base.
//
// Additions give way to what the document has:
//
//   - The problem schema gets a number if its name is taken. If components or
//     schemas is itself a $ref, each response has it inline.
//   - A query key beside a querystring parameter adds no parameter.
//   - An added response lists the content of the range, or else the default, that
//     covered its status. Two schemas under one media type are joined with anyOf, and
//     so is that of an application/* or */* that the guard's media type would hide.
//   - The replay header is not added to a response that has it or is behind a URL,
//     nor to headers that are a $ref.
//   - A merge key that would bring the wrong parameters or responses is overridden by
//     a key of the operation's own. If it would bring a key too many, its alias is
//     replaced by a copy.
//
// If kin-openapi can load the input offline and finds it valid, it must find the
// result valid too. Examples, defaults and the document's own schemas are left out
// of that. Of Swagger 2.0 it sees the root file alone, and nothing if a path item
// is a $ref.
func (d *Document) Publish(dest string) ([]File, error) {
	p, err := d.reading.publication()
	if err != nil {
		return nil, err
	}
	if p.needsFolder() {
		p.layOutFolder(dest)
	} else {
		p.layOutFile(dest)
	}
	p.move()
	return p.result()
}

// Rewrite returns the published document, to be written over the document's own
// files: the root, and then each other file that changes. Loading and rewriting
// the result changes nothing. The error is of type [Errors].
func (d *Document) Rewrite() ([]File, error) {
	p, err := d.reading.publication()
	if err != nil {
		return nil, err
	}
	for _, f := range p.own {
		if f != p.root && !p.changes(f) {
			continue
		}
		if f != p.root && addedSchema(f.Stored()) != "" {
			p.failf(f.Root, "this file is a document that idemgen has rewritten on its own, and %s shares its operations; publish one of the two to another path", p.root.Path)
		}
		p.outputs = append(p.outputs, output{from: f.Path, to: f.Path, file: p.edited[f]})
	}
	return p.result()
}

// A publication is a document on its way to being published.
type publication struct {
	report
	reading *reading
	files   *fileSet
	root    *tree.File
	own     []*tree.File              // the root, and the files on the way to its operations
	edited  map[*tree.File]*tree.File // each of own, with its additions
	outputs []output
	landing map[string]string // by absolute path, where each file that moves is to be found
}

// An output is a file of the result: one that is parsed, or else data.
type output struct {
	from, to string
	file     *tree.File
	data     []byte
}

func (r *reading) publication() (*publication, error) {
	p := &publication{reading: r, files: r.files.fork(), root: r.root, edited: map[*tree.File]*tree.File{}, landing: map[string]string{}}
	own := r.filesOf(func(*route) bool { return true })
	drafts := r.draft(p.files, own)
	// A file that only lends parameters or schemas may hold another document's additions, which stay.
	for _, f := range r.files.order {
		if !own[f] {
			continue
		}
		p.own, p.edited[f] = append(p.own, f), f
		if draft := drafts[f]; draft != nil {
			edited, err := rewrite.Apply(draft, r.files.keep)
			p.edited[f] = edited
			p.fail(err)
		}
	}
	return p, p.err()
}

// filesOf returns the root, and the files that lead to the chosen routes' parameters and responses.
func (r *reading) filesOf(chosen func(*route) bool) map[*tree.File]bool {
	files := map[*tree.File]bool{r.root: true}
	for _, rt := range r.routes {
		if !chosen(rt) {
			continue
		}
		for _, p := range slices.Concat(r.paths, rt.parameters.views, rt.responses.views) {
			files[p.file] = true
		}
	}
	return files
}

// needsFolder reports whether a root on its own would lead readers to files that lack something.
func (p *publication) needsFolder() bool {
	return len(p.reading.filesOf((*route).isGuarded)) > 1 || slices.ContainsFunc(p.own[1:], p.changes)
}

func (p *publication) changes(f *tree.File) bool { return p.edited[f].Text != f.Stored().Text }

// defaultDest returns <stem>.gen, and the root's extension.
func (p *publication) defaultDest() (dest, ext string) {
	ext = filepath.Ext(p.root.Path)
	return strings.TrimSuffix(p.root.Path, ext) + ".gen", ext
}

func (p *publication) layOutFile(dest string) {
	switch stem, ext := p.defaultDest(); {
	case dest == "":
		dest = stem + ext
	case os.IsPathSeparator(dest[len(dest)-1]):
		dest = filepath.Join(dest, filepath.Base(p.root.Path))
	case strings.EqualFold(filepath.Ext(dest), ".json") && !p.root.JSON:
		p.fail(p.root.Errorf(0, "the document is YAML and is published as YAML, not as %s; choose a name that ends in .yaml", dest))
	}
	p.landing[source.Absolute(p.root.Path)] = dest
	p.outputs = []output{{from: p.root.Path, to: dest, file: p.edited[p.root]}}
}

// layOutFolder mirrors every file that the document refers to in the smallest
// folder that holds its root and its guarded operations. Others stay where they are.
func (p *publication) layOutFolder(dest string) {
	if isDocumentName(dest) {
		p.fail(p.root.Errorf(0, "guarded operations live in other files, so the published document is a folder, not %s; name a folder", dest))
		return
	}
	stem, _ := p.defaultDest()
	dest = cmp.Or(dest, stem)
	base := filepath.Dir(source.Absolute(p.root.Path))
	guarding := p.reading.filesOf((*route).isGuarded)
	for _, f := range p.own {
		for (guarding[f] || p.changes(f)) && below(base, f.Path) == "" && base != filepath.Dir(base) {
			base = filepath.Dir(base)
		}
	}

	queue, seen := []string{p.root.Path}, map[string]bool{source.Absolute(p.root.Path): true}
	for i := 0; i < len(queue); i++ {
		out, ok := p.mirror(queue[i])
		out.to = filepath.Join(dest, below(base, out.from))
		if p.landing[source.Absolute(out.from)] = out.to; !ok {
			continue // a reference that dangles stays as it is written
		}
		p.outputs = append(p.outputs, out)
		if out.file == nil || out.file.Root == nil {
			continue
		}
		for _, link := range p.files.links(out.file.Root) {
			if path, _ := splitRef(out.from, link.Value); path != out.from && !seen[source.Absolute(path)] && below(base, path) != "" {
				queue, seen[source.Absolute(path)] = append(queue, path), true
			}
		}
	}
}

// below returns a path relative to the folder base, or "" if it is not inside it.
func below(base, path string) string {
	relative, err := filepath.Rel(base, source.Absolute(path))
	if err != nil || !filepath.IsLocal(relative) {
		return ""
	}
	return relative
}

// mirror returns the output for a file that the document refers to, if it can be read.
func (p *publication) mirror(path string) (output, bool) {
	f, data, err := p.files.borrow(path)
	if errors.Is(err, errTooLarge) {
		p.fail(unreadable(path, err))
	}
	if f != nil {
		f = cmp.Or(p.edited[f], f.Stored())
	}
	return output{from: path, file: f, data: data}, err == nil
}

// move makes the outputs' references resolve from where they land.
func (p *publication) move() {
	inputs := map[string]bool{}
	for _, out := range p.outputs {
		inputs[source.Absolute(out.from)] = true
	}
	for path := range p.files.parsed {
		inputs[path] = true
	}
	for i, out := range p.outputs {
		if out.file == nil || out.file.Root == nil {
			continue
		}
		from, to := baseOf(out.file, out.file.Path), baseOf(out.file, out.to)
		if from == "" {
			continue
		}
		values := p.files.moved(out.file.Root, from, to, func(path string) string {
			if path == from {
				return to
			}
			inputs[source.Absolute(path)] = true
			return cmp.Or(p.landing[source.Absolute(path)], path)
		})
		moved, err := rewrite.Retext(out.file, values)
		p.outputs[i].file = moved
		p.fail(err)
	}
	for _, out := range p.outputs {
		if inputs[source.Absolute(out.to)] {
			p.fail(p.root.Errorf(0, "the published document would overwrite %s, which is part of this one; choose another path, or rewrite in place with -w", out.to))
			return
		}
	}
}

func (p *publication) result() ([]File, error) {
	if p.errors == nil {
		p.validate()
	}
	if err := p.err(); err != nil {
		return nil, err
	}
	files := make([]File, len(p.outputs))
	for i, out := range p.outputs {
		if files[i] = (File{Path: out.to, Data: out.data}); out.file != nil {
			files[i].Data = out.file.Bytes()
		}
	}
	return files, nil
}
