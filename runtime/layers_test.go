package idempotency_test

import (
	"go/build"
	"os"
	"slices"
	"strings"
	"testing"
)

// layers lists the runtime's packages from the bottom up.
var layers = [][]string{
	{"wire"},
	{"record", "body", "result"},
	{"fingerprint", "storage", "client"},
	{"attempt", "moving"},
	{"exchange"},
	{"nethttp", "fasthttp"},
	{"huma"},
}

func TestPackagesImportOnlyThoseBelowThem(t *testing.T) {
	layer := func(name string) int {
		return slices.IndexFunc(layers, func(names []string) bool { return slices.Contains(names, name) })
	}
	folders, err := os.ReadDir("internal")
	if err != nil {
		t.Fatal(err)
	}
	for _, folder := range folders {
		name := folder.Name()
		p, err := build.ImportDir("internal/"+name, 0)
		if err != nil || layer(name) < 0 || !strings.HasPrefix(p.Doc, "Package "+name) {
			t.Fatalf("%s needs a layer and a package comment: %v", name, err)
		}
		for _, path := range p.Imports {
			below := layer(strings.TrimPrefix(path, "github.com/idemgen/idemgen/runtime/internal/"))
			switch {
			case path == "net/http" && slices.Contains([]string{"storage", "attempt"}, name),
				strings.Contains(path, ".") && (below < 0 || below >= layer(name)):
				t.Errorf("%s imports %s", name, path)
			}
		}
	}
}
