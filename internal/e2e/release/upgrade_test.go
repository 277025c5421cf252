package release

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// Each package of testdata/upgrade has the Go file that commit 4169ae3 generated.
func TestCodeOfAnEarlierReleaseFailsToCompileUntilItIsGeneratedAgain(t *testing.T) {
	if testing.Short() {
		t.Skip("builds idemgen and ogen from source")
	}
	t.Parallel()
	const earlier = "testdata/upgrade"
	dir := t.TempDir()
	restore := func(from, name string) {
		content, err := os.ReadFile(filepath.Join(from, name))
		check(t, err)
		writeFile(t, filepath.Join(dir, name), string(content))
	}
	check(t, os.CopyFS(dir, os.DirFS(earlier)))
	restore("..", "go.mod")
	restore("..", "go.sum")
	checkout, err := filepath.Abs(root)
	check(t, err)
	run(t, dir, nil, "go", "mod", "edit", "-module=example.com/shop", "-replace="+modulePath+"="+checkout)
	run(t, dir, nil, "go", "generate", "./...") // for the output of oapi-codegen and ogen

	for _, name := range []string{"plain", "strict", "client", "routes", "ogen"} {
		restore(earlier, filepath.Join(name, "idempotency.gen.go"))
		out, err := exec.CommandContext(t.Context(), "go", "-C", dir, "build", "./"+name).CombinedOutput()
		if err == nil || !strings.Contains(string(out), "undefined: idempotency.SupportsGeneratedV2") {
			t.Errorf("%s: the build gives %v, want it to fail at the version's constant:\n%s", name, err, out)
		}
	}
	run(t, dir, nil, "go", "generate", "./...")
	run(t, dir, nil, "go", "build", "./...")
}
