package release

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// testdata/older has the output of oapi-codegen v1.8.3.
func TestServiceKeepsTheCodeOfAnOldOapiCodegen(t *testing.T) {
	if testing.Short() {
		t.Skip("builds idemgen from source")
	}
	t.Parallel()
	s := &service{t, t.TempDir(), nil}
	check(t, os.CopyFS(s.dir, os.DirFS("testdata/older")))
	writeFile(t, filepath.Join(s.dir, "go.mod"), "module example.com/api\n\ngo 1.16\n\nrequire github.com/deepmap/oapi-codegen v1.8.3\n")
	checkout, err := filepath.Abs(root)
	check(t, err)
	s.run("go", "mod", "edit", "-replace", modulePath+"="+checkout, "-tool", command)
	s.run("go", "mod", "tidy")
	s.run("go", "generate")
	s.run("go", "mod", "tidy")
	s.run("go", "test")

	s.run("cmp", "api.gen.go", filepath.Join(checkout, "internal/e2e/release/testdata/older/api.gen.go"))
	if got := s.run("go", "list", "-m", "-f", "{{.GoVersion}}"); !strings.HasPrefix(got, "1.26") {
		t.Errorf("the go line is %s, and the manual says that it rises to 1.26", got)
	}
}
