// Package generator writes the Go code that enforces a document's
// x-idempotent annotations, and can run oapi-codegen beside it.
//
// The wrappers' signatures are read from the output of oapi-codegen or ogen in the
// same package, never predicted, so they fit whatever options it ran with. The
// package reads files and returns files in memory; writing them is the
// caller's job.
package generator

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/idemgen/idemgen/internal/diagnostic"
	"github.com/idemgen/idemgen/internal/source"
	"github.com/idemgen/idemgen/openapi"
)

// Options are the choices of one run. Relative paths, also those inside
// OapiConfig, start at the working directory.
type Options struct {
	// Output is the path of the Go file. The default is idempotency.gen.go,
	// beside oapi-codegen's output or else in the working directory.
	Output string

	// Package is the Go file's package. The default is that of OapiConfig, else
	// that of the Go files beside Output, else the name of their folder.
	Package string

	// OapiConfig, if set, is the path of a config file with which to run
	// oapi-codegen, on the document without idemgen's additions.
	OapiConfig string

	// Partial allows guarded operations that the package's server does not
	// have. Those that OapiConfig filters out are always allowed.
	Partial bool

	// Router, if set, is one of [Routers]. It asks for NewIdempotentRoutes, in that
	// router's types, for handlers that are written by hand. It is an error in a
	// package that has oapi-codegen's server of the document.
	Router string
}

// Validate reports what is wrong with the options whatever the document, as
// [Generate] would.
func (o Options) Validate() error {
	_, err := o.resolve()
	return err
}

// A Result is the outcome of [Generate].
type Result struct {
	// Files holds oapi-codegen's output, if it ran, and then the Go file. That
	// is left out if it is another document's and this one guards nothing.
	Files []openapi.File

	// Warnings does not repeat those of the document.
	Warnings []openapi.Diagnostic

	// Notice is a sentence for the user if the Go file is not what they may
	// expect: it holds net/http middleware, since the package has neither a server
	// nor a client of this document, or it leaves one unwrapped, or is left out.
	Notice string
}

// Generate returns the Go file for a document that was loaded from disk.
// The same input gives the same bytes on any machine. An error in the input is
// an [openapi.Errors] that holds all that was found.
func Generate(doc *openapi.Document, options Options) (*Result, error) {
	t, err := options.resolve()
	if err != nil {
		return nil, err
	}
	var result Result
	filtered := func(openapi.Operation) bool { return false }
	if t.config != nil {
		run, err := runOapiCodegen(doc, t.config)
		if err != nil {
			return nil, err
		}
		result.Files = append(result.Files, run.file)
		result.Warnings = t.config.warnings()
		filtered = func(op openapi.Operation) bool { return !run.kept[route(op.Method, op.Path)] }
	}
	pkg, err := readPackage(filepath.Dir(t.output), filepath.Base(t.output), result.Files)
	if err != nil {
		return nil, err
	}
	name, err := t.packageName(pkg)
	if err != nil {
		return nil, err
	}
	result.Warnings = append(result.Warnings, pkg.warnings(name)...)

	o := newOwner(doc, pkg, t.config != nil)
	loss := o.loss()
	if loss != "" && o.bystander() {
		result.Notice = source.Printable(fmt.Sprintf("%s is left as it is, since %s and %s guards nothing", t.output, loss, doc.Path))
		return &result, nil
	}
	data := &fileData{pkg: name}
	err = data.fill(doc, o, t.router, excuses{partial: options.Partial, filtered: filtered})
	if loss != "" {
		err = diagnostic.Join(err, diagnostic.FileError(t.output, "this file seems to be another document's, since %s and this run would change that; give each document a Go file of its own, with -o. "+
			"If there is only one document, generate its server first, or delete this file", loss))
	}
	if err != nil {
		return nil, err
	}
	if t.router == nil && !o.owns(o.server) && !o.owns(o.client) {
		result.Notice = t.routesNotice(doc, o.server != nil || o.client != nil, likelyRouter(pkg))
	} else if lost := lostRouter(o.output, data); t.router == nil && lost != "" {
		result.Notice = source.Printable(fmt.Sprintf("%s loses its NewIdempotentRoutes for %s; to keep that, pass -router %[2]s", t.output, lost))
	} else if h := o.unwrapped(); h != nil {
		result.Notice = fmt.Sprintf("the %s in %s does not have the routes of %s, so it is not wrapped; run idemgen on its own document too, with another -o", h.name, pkg.position(h.file).File, doc.Path)
	}
	if err := data.addPolicies(pkg); err != nil {
		return nil, err
	}
	result.Warnings = append(result.Warnings, data.warnings...)
	code, err := render(data, pkg)
	if err != nil {
		return nil, err
	}
	result.Files = append(result.Files, openapi.File{Path: t.output, Data: code})
	return &result, nil
}

// excuses say which guarded operations the package need not have.
type excuses struct {
	partial  bool                         // any
	filtered func(openapi.Operation) bool // those that oapi-codegen's config has left out
}

// fill adds the document's own server and client. It adds its routes if a router
// is named, or else unless one of those two is oapi-codegen's.
func (d *fileData) fill(doc *openapi.Document, o *owner, named *router, excused excuses) error {
	if len(o.guarded) > 0 {
		d.title = o.title
	}
	var err error
	switch {
	case !o.owns(o.server):
	case o.server.ogen:
		err = d.addOgenServer(doc, o, excused)
	case named != nil:
		err = o.pkg.errorAt(o.pkg.decls["ServerInterface"].name, "-router is for handlers that are written by hand, but this is oapi-codegen's server of the document, which %s guards on its own router; drop -router, or point -o at another folder", serverEntry)
	default:
		err = d.addServer(doc, o.pkg, excused)
	}
	switch {
	case !o.owns(o.client):
	case o.client.ogen:
		d.addOgenClient(doc, o)
	default:
		d.addClient(doc, o.pkg)
	}
	if err != nil || d.Server != nil || d.Client != nil && named == nil {
		return err
	}
	if o.server != nil && !o.server.ogen && !o.takenElsewhere(o.server) {
		// Nothing shows that the server is another document's, so it may be stale.
		var errs []error
		for _, op := range doc.Operations {
			errs = append(errs, o.pkg.checkAbsent(op, excused))
		}
		if err := diagnostic.Join(errs...); err != nil {
			return err
		}
	}
	return d.addRoutes(doc, *cmp.Or(named, &netHTTP), excused.filtered)
}

// warnings returns what would keep the package, named name, from compiling
// although the Go file is right.
func (p *goPackage) warnings(name string) []openapi.Diagnostic {
	var list []openapi.Diagnostic
	for _, file := range p.files {
		if file.build == nil && file.Name.Name != name {
			list = append(list, diagnostic.New(p.position(file.Name), "this file is in package %s, and the Go file beside it in package %s; give the generated code a folder of its own, or use one name for both", file.Name.Name, name))
			break
		}
	}
	if decl, ok := p.decls["StrictServerInterface"]; ok {
		for n, i := range decl.file.imports() {
			if strings.HasPrefix(i.path, "github.com/oapi-codegen/runtime/strictmiddleware/") {
				list = append(list, diagnostic.New(p.position(decl.file.Imports[n]), "an older oapi-codegen wrote this import, and the version of its runtime that idemgen's module requires no longer has the package; "+
					"regenerate the server with -oapi-config, or run: go mod edit -replace github.com/oapi-codegen/runtime=github.com/oapi-codegen/runtime@v1.8.0"))
			}
		}
	}
	return list
}
