package generator

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/mod/modfile"

	"github.com/idemgen/idemgen/internal/source"
)

// likelyRouter returns the name of the router, other than net/http, that the user
// seems to have, or "" if there is none or a choice. It is only ever advice: the
// Go file does not change with what a module requires.
func likelyRouter(pkg *goPackage) string {
	return cmp.Or(importedRouter(pkg.replaced), routerAmong(directRequirements(source.Absolute(pkg.dir))))
}

// importedRouter is routerAmong for the imports of a file, which may be nil.
func importedRouter(file *goFile) string {
	var paths []string
	if file != nil {
		for _, i := range file.imports() {
			paths = append(paths, i.path)
		}
	}
	return routerAmong(paths)
}

// routerAmong returns the name of the one router other than net/http that paths have, or "".
func routerAmong(paths []string) string {
	found := slices.DeleteFunc(namedRouters(), func(r router) bool { return r.name == netHTTP.name || !slices.Contains(paths, r.path) })
	switch {
	case slices.Contains(paths, huma.path): // it runs on one of the others
		return huma.name
	case len(found) == 1:
		return found[0].name
	}
	return ""
}

// lostRouter returns the name of the router whose routes the earlier file has and data
// lacks, or "". They are not lost if oapi-codegen's server takes their place.
func lostRouter(earlier *earlierFile, data *fileData) string {
	if len(earlier.entries[routesEntry]) == 0 || data.Server != nil {
		return ""
	}
	name := cmp.Or(importedRouter(earlier.goFile), netHTTP.name)
	if data.Routes != nil && data.Routes.name == name {
		return ""
	}
	return name
}

// directRequirements returns the modules that the module of dir imports from, as
// far as its go.mod can be read.
func directRequirements(dir string) (paths []string) {
	text, err := os.ReadFile(filepath.Join(dir, "go.mod"))
	if parent := filepath.Dir(dir); err != nil && parent != dir {
		return directRequirements(parent)
	}
	file, err := modfile.ParseLax("go.mod", text, nil)
	if err != nil {
		return nil
	}
	for _, required := range file.Require {
		if !required.Indirect {
			paths = append(paths, required.Mod.Path)
		}
	}
	return paths
}
