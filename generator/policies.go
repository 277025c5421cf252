package generator

import (
	"go/ast"
	"slices"
)

// policiesEntry is the function that lists what a Go file guards.
const policiesEntry = "IdempotentPolicies"

// addPolicies adds IdempotentPolicies to a file that wraps a server or routes.
// Where another Go file of idemgen's has brought that name into the package, the
// user has nothing to rename, and the function is left out.
func (d *fileData) addPolicies(pkg *goPackage) error {
	var served []guarded
	switch {
	case d.Server != nil:
		for _, m := range d.Server.Methods {
			served = append(served, m.guarded)
		}
	case d.OgenServer != nil:
		for _, m := range d.OgenServer.Methods {
			served = append(served, m.guarded)
		}
	case d.Routes == nil || len(d.Routes.Methods) == 0:
		return nil // the name is left to the package's server
	default:
		served = d.Routes.Methods
	}

	const leftOut = ", so idemgen's Go file leaves out its function of that name, which idemtest.Verify needs; "
	if decl, ok := pkg.decls[policiesEntry]; ok && decl.file.isIdemgens() {
		d.warn(pkg.position(decl.name), "the package declares %s%sgive each document a package of its own", policiesEntry, leftOut)
		return nil
	}
	spec, other := pkg.importedPolicies()
	if spec == nil {
		d.Policies = &served
		return nil
	}
	file := other.earlier(other.decls[policiesEntry].file)
	if !file.isIdemgens() {
		return pkg.errorAt(spec, "this dot import declares %s, a name that idemgen's Go file needs; rename it there, or give the import a name", policiesEntry)
	}
	// The package of the document's types lists the same policies, unless it is filtered or stale.
	if listed := file.entries[routesEntry]; slices.ContainsFunc(served, func(g guarded) bool { return listed[shapeOf(g.Route)].route == "" }) {
		d.warn(pkg.position(spec), "this dot import declares %s%sgive the import a name", policiesEntry, leftOut)
	}
	return nil
}

// importedPolicies returns a dot import that declares IdempotentPolicies, and its package.
func (p *goPackage) importedPolicies() (*ast.ImportSpec, *goPackage) {
	for _, file := range p.files {
		for n, i := range file.imports() {
			if i.alias != "." {
				continue
			}
			if other := p.importedPackage(i.path); other != nil && other.has(policiesEntry) {
				return file.Imports[n], other
			}
		}
	}
	return nil, nil
}
