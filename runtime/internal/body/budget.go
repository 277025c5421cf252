package body

import (
	"errors"
	"os"
	"sync"
	"sync/atomic"
)

// The temporary files of a process hold at most minDisk bytes, or diskBodies
// bodies of the largest size if that is more.
const (
	minDisk    = 2 << 30
	diskBodies = 64
)

// stride is how much of an upload must arrive to count as progress, so that a
// trickle is no better than a stall.
const stride = 1 << 20

// spareParts is into how many parts a subject's room is divided, of which its whole bodies
// leave one to others: see [tempFile.overShare].
const spareParts = 8

var errDiskFull = errors.New("the process's temporary files, or this caller's share of them, are at their bound, which a larger Config.MaxRequestBytes raises")

// onDisk is how much the process's temporary files hold. It changes only under budget's mutex.
var onDisk atomic.Int64

// budget knows who holds the room. When there is none left, an upload that is
// still arriving loses its file: see [nextToLose].
var budget = struct {
	sync.Mutex
	files map[*tempFile]struct{}
	clock uint64 // counts the strides of all uploads
}{files: map[*tempFile]struct{}{}}

// A tempFile is a temporary file with room in the budget. Any request's goroutine
// may close it until it is whole.
type tempFile struct {
	file *os.File

	// Guarded by budget's mutex.
	subject string // empty while the caller is unknown
	bound   int64  // how far this file may raise onDisk
	size    int64
	moved   uint64 // budget.clock at its start or its last stride
	whole   bool
	closed  bool
}

// newTempFile returns an empty file for a body of at most limit bytes.
func newTempFile(subject string, limit int64) (*tempFile, error) {
	file, err := os.CreateTemp("", "idemgen-body-")
	if err != nil {
		return nil, err
	}
	// Without a name, the file cannot outlive a killed process.
	_ = os.Remove(file.Name())

	const largest = 1 << 56 // keeps the product in range
	f := &tempFile{file: file, subject: subject, bound: max(minDisk, diskBodies*min(limit, largest))}
	budget.Lock()
	defer budget.Unlock()
	budget.clock++
	f.moved, budget.files[f] = budget.clock, struct{}{}
	return f, nil
}

// setSubject fails, and removes the file, if that is whole and more than the subject's share.
func (f *tempFile) setSubject(subject string) error {
	budget.Lock()
	f.subject = subject
	refused := f.whole && f.overShare(0) && f.release()
	budget.Unlock()
	if refused {
		f.remove()
		return errDiskFull
	}
	return nil
}

// overShare reports whether f, whole at n more bytes, gives its subject too much of the room
// that others' whole bodies leave. A whole body may have a running handler, so its room cannot
// be taken back, and some has to be kept free beforehand. A subject's only one may use that.
// The mutex is held.
func (f *tempFile) overShare(n int64) bool {
	var own int64 // in its other whole bodies
	room := f.bound - onDisk.Load()
	for other := range budget.files {
		switch {
		case other == f || !other.whole:
			room += other.size
		case other.subject == f.subject:
			room, own = room+other.size, own+other.size
		}
	}
	return own > 0 && own+f.size+n > room-room/spareParts
}

// write appends p. If that is the body's last part, the file stays until [tempFile.close].
func (f *tempFile) write(p []byte, last bool) error {
	losers, ok := f.reserve(int64(len(p)), last)
	for _, loser := range losers {
		loser.remove()
	}
	if !ok {
		return errDiskFull
	}
	_, err := f.file.Write(p)
	return fileError(err)
}

func (f *tempFile) readAt(p []byte, offset int64) (int, error) {
	n, err := f.file.ReadAt(p, offset)
	return n, fileError(err)
}

// fileError names the cause if a file has lost its room.
func fileError(err error) error {
	if errors.Is(err, os.ErrClosed) {
		return errDiskFull
	}
	return err
}

// reserve finds room for n more bytes. It returns the files that have lost theirs,
// which may include f, to be removed outside the mutex.
func (f *tempFile) reserve(n int64, last bool) (losers []*tempFile, ok bool) {
	budget.Lock()
	defer budget.Unlock()
	if last && f.overShare(n) && f.release() {
		return []*tempFile{f}, false
	}
	for n > 0 && !f.closed && onDisk.Load()+n > f.bound {
		// A guard with a larger limit may have gone past f's bound. f frees only what it adds.
		f.bound = max(f.bound, onDisk.Load())
		loser := nextToLose(f, n)
		loser.release()
		losers = append(losers, loser)
	}
	if f.closed {
		return losers, false
	}
	if (f.size+n)/stride > f.size/stride {
		budget.clock++
		f.moved = budget.clock
	}
	f.size, f.whole = f.size+n, last
	onDisk.Add(n)
	return losers, true
}

// nextToLose chooses among the files that are not whole, when asking wants n more bytes:
// of the subject that would hold most, the one that has gone longest without a stride.
// Unknown callers count as one subject. The mutex is held.
func nextToLose(asking *tempFile, n int64) *tempFile {
	held := map[string]int64{asking.subject: n}
	for f := range budget.files {
		held[f.subject] += f.size
	}
	loser := asking
	for f := range budget.files {
		more := held[f.subject] - held[loser.subject]
		if !f.whole && f.size > 0 && (more > 0 || more == 0 && f.moved < loser.moved) {
			loser = f
		}
	}
	return loser
}

// release gives the file's room back, and reports whether it had any. The mutex is held.
func (f *tempFile) release() bool {
	if f.closed {
		return false
	}
	f.closed = true
	delete(budget.files, f)
	onDisk.Add(-f.size)
	return true
}

func (f *tempFile) close() {
	budget.Lock()
	released := f.release()
	budget.Unlock()
	if released {
		f.remove()
	}
}

func (f *tempFile) remove() {
	_ = f.file.Close()
	_ = os.Remove(f.file.Name()) // Windows does not remove an open file
}
