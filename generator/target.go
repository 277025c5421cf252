package generator

import (
	"cmp"
	"go/token"
	"path/filepath"
	"strings"

	"github.com/idemgen/idemgen/internal/diagnostic"
	"github.com/idemgen/idemgen/internal/source"
	"github.com/idemgen/idemgen/openapi"
)

// A target is Options with its files read and its paths filled in.
type target struct {
	output string
	config *oapiConfig // nil if oapi-codegen does not run
	pkg    string      // the name that the user chose, or ""
	router *router     // the one that the user named, or nil
}

func (o Options) resolve() (*target, error) {
	const defaultOutput = "idempotency.gen.go"
	t := &target{output: cmp.Or(o.Output, defaultOutput), pkg: o.Package, router: routerNamed(o.Router)}
	var err error
	if o.Package != "" && !isPackageName(o.Package) {
		err = diagnostic.FileError(t.output, "%q cannot name a Go package; give -package a name such as api", o.Package)
	}
	if o.Router != "" && t.router == nil {
		err = diagnostic.Join(err, diagnostic.FileError(t.output, "there is no router %q; give -router one of %s (nethttp serves chi and gorilla too)", o.Router, strings.Join(Routers(), ", ")))
	}
	if o.OapiConfig == "" {
		return t, err
	}
	config, configErr := readConfig(o.OapiConfig)
	if err = diagnostic.Join(err, configErr); err != nil {
		return nil, err
	}
	dir := filepath.Dir(config.Output)
	t.config, t.output = config, cmp.Or(o.Output, filepath.Join(dir, defaultOutput))
	together := sameFolder(dir, filepath.Dir(t.output))
	if together {
		if filepath.Base(t.output) == filepath.Base(config.Output) {
			return nil, diagnostic.FileError(t.output, "this is the path of both oapi-codegen's output and idemgen's Go file; change -o, or `output` in %s", config.path)
		}
		config.PackageName = cmp.Or(o.Package, config.PackageName)
	}
	if config.PackageName == "" {
		neighbours, _ := readPackage(dir, filepath.Base(config.Output), nil) // what it could read is enough
		if config.PackageName, err = neighbours.name(); err != nil {
			return nil, err
		}
	}
	if together {
		t.pkg = config.PackageName
	}
	return t, nil
}

// routesNotice explains middleware that the user has not asked for. likely is
// the name of the router that they seem to use, or "".
func (t *target) routesNotice(doc *openapi.Document, shared bool, likely string) string {
	choice := "for handwritten handlers, name their router with -router"
	if likely != "" {
		choice = "for handwritten handlers on " + likely + ", which this module uses, pass -router " + likely
	}
	if doc.Swagger { // which neither oapi-codegen nor ogen reads
		return t.output + " has NewIdempotentRoutes, middleware for net/http; " + choice
	}
	whose := ""
	if shared {
		whose = "of this document "
	}
	advice := "use -oapi-config, or run oapi-codegen or ogen first and point -o at its folder"
	if t.config != nil {
		advice = "have " + t.config.path + " generate one into that folder"
	}
	return "there is no oapi-codegen server or client " + whose + "beside " + t.output +
		", so it has NewIdempotentRoutes, middleware for net/http; " + choice + "; to wrap a generated server instead, " + advice
}

// packageName returns the name for the Go file's package clause.
func (t *target) packageName(pkg *goPackage) (string, error) {
	switch file := pkg.namingFile(); {
	case t.pkg == "" && file == nil && t.config != nil:
		return t.config.PackageName, nil
	case t.pkg == "":
		return pkg.name()
	case (pkg.hasServer() || pkg.hasClient()) && file.Name.Name != t.pkg:
		return "", pkg.errorAt(file.Name, "oapi-codegen's output is in package %s, and the Go file beside it would be in package %s; use one name for both", file.Name.Name, t.pkg)
	}
	return t.pkg, nil
}

// name returns the name that the package has, or else that of its folder.
func (p *goPackage) name() (string, error) {
	if file := p.namingFile(); file != nil {
		return file.Name.Name, nil
	}
	folder := filepath.Base(source.Absolute(p.dir))
	name := strings.NewReplacer("-", "", ".", "", " ", "").Replace(folder)
	if !isPackageName(name) {
		return "", diagnostic.FileError(p.dir, "the folder's name, %q, cannot name a Go package; choose one with -package", folder)
	}
	return name, nil
}

func isPackageName(name string) bool {
	return token.IsIdentifier(name) && name != "_"
}
