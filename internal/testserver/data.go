package testserver

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

// dataDir returns a server's directory, which is removed when the test ends or its
// process dies. Unlike that of t.TempDir, it can be handed to another user.
func dataDir(t testing.TB) string {
	t.Helper()
	if testing.Short() {
		t.Skip("needs a server")
	}
	dir, err := os.MkdirTemp(dataRoot(t), "idemgen-testserver-")
	must(t, err)
	dismiss, err := whenOrphaned(`sleep 2; rm -rf "$1"`, dir)
	if err != nil {
		t.Fatal(errors.Join(err, os.Remove(dir)))
	}
	t.Cleanup(func() {
		dismiss()
		if err := os.RemoveAll(dir); err != nil {
			t.Error(err)
		}
	})
	return dir
}

// dataRoot keeps a test's servers in memory where there is room, since no test crashes
// the machine. A benchmark's servers pay for the disk, as do all if TMPDIR is set.
func dataRoot(t testing.TB) string {
	const memory, room = "/dev/shm", 8 << 30
	var space syscall.Statfs_t
	if _, isTest := t.(*testing.T); isTest && os.Getenv("TMPDIR") == "" &&
		syscall.Statfs(memory, &space) == nil && float64(space.Bavail)*float64(space.Bsize) >= room {
		return memory
	}
	return os.TempDir()
}

// fill gives the empty dir the files that install writes there. Copying them takes a
// fraction of install's time, so the user's cache keeps them for each build of the
// server's program and each set of options.
func fill(dir, program string, options []string, install func() error) error {
	build, err := os.Stat(program)
	if err != nil {
		return err
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return install()
	}
	id := sha256.Sum256(fmt.Appendln(nil, program, build.Size(), build.ModTime().UnixNano(), options))
	kept := filepath.Join(cache, "idemgen", "data", fmt.Sprintf("%s-%x", filepath.Base(program), id[:8]))
	if _, err := os.Stat(kept); err == nil {
		return os.CopyFS(dir, os.DirFS(kept))
	}
	if err := install(); err != nil {
		return err
	}
	_ = keep(dir, kept) // Another process may have been first, and a cache may be read-only.
	return nil
}

// keep copies dir to kept, which appears whole or not at all.
func keep(dir, kept string) error {
	if err := os.MkdirAll(filepath.Dir(kept), 0o700); err != nil {
		return err
	}
	partial, err := os.MkdirTemp(filepath.Dir(kept), "partial-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(partial)
	if err := os.CopyFS(partial, os.DirFS(dir)); err != nil {
		return err
	}
	return os.Rename(partial, kept)
}

// give hands dir and its contents to owner, if there is one.
func give(dir string, owner *syscall.Credential) error {
	if owner == nil {
		return nil
	}
	return filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return os.Chown(path, int(owner.Uid), int(owner.Gid))
	})
}
