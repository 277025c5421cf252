package generator

import (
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
	var earlier []string
	if pkg.replaced != nil {
		for _, i := range pkg.replaced.imports() {
			earlier = append(earlier, i.path)
		}
	}
	for _, paths := range [][]string{earlier, directRequirements(source.Absolute(pkg.dir))} {
		found := slices.DeleteFunc(namedRouters(), func(r router) bool { return r.name == netHTTP.name || !slices.Contains(paths, r.path) })
		switch {
		case slices.Contains(paths, huma.path): // it runs on one of the others
			return huma.name
		case len(found) == 1:
			return found[0].name
		}
	}
	return ""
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
