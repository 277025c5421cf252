// Package regenerate runs a test service's generators, as its author would.
package regenerate

import (
	"bytes"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Check runs go generate on a copy of the test's package, in a copy of its module, and fails t
// for each file that comes out differently. A file that says it is generated is deleted first.
func Check(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("builds a generator from source")
	}
	must := func(err error) {
		if t.Helper(); err != nil {
			t.Fatal(err)
		}
	}
	here, err := os.Getwd()
	must(err)
	module := t.TempDir()
	dir := filepath.Join(module, filepath.Base(here))
	must(os.CopyFS(dir, os.DirFS(here)))
	for _, name := range []string{"go.mod", "go.sum"} {
		content, err := os.ReadFile(filepath.Join("..", name))
		must(err)
		must(os.WriteFile(filepath.Join(module, name), content, 0o600))
	}
	want := map[string][]byte{}
	must(fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		path := filepath.Join(dir, name)
		if want[name], err = os.ReadFile(path); bytes.HasPrefix(want[name], []byte("// Code generated")) {
			return os.Remove(path)
		}
		return err
	}))
	for _, args := range [][]string{
		{"mod", "edit", "-replace", "github.com/idemgen/idemgen=" + filepath.Join(here, "../../..")},
		{"generate", "."},
	} {
		cmd := exec.CommandContext(t.Context(), "go", args...)
		cmd.Dir = dir
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v: %v\n%s", cmd, err, out)
		}
	}
	for name, content := range want {
		if got, err := os.ReadFile(filepath.Join(dir, name)); err != nil || !bytes.Equal(got, content) {
			t.Errorf("%s is stale (%v); run go generate", name, err)
		}
	}
}
