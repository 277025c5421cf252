package body

import (
	"errors"
	"fmt"
	"io"
	"slices"
)

// Small is the largest request body that is held in memory, and so the
// largest JSON or form that is compared by content.
const Small = 1 << 20

var (
	// ErrTooLarge reports a body over the spool's limit.
	ErrTooLarge = errors.New("idempotency: the body is over Config.MaxRequestBytes")

	// ErrDisk reports that a temporary file failed, or had no room.
	ErrDisk = errors.New("idempotency: spooling the body")
)

// A Spool keeps what is read of a request's body, so that the fingerprint and
// the handler can each read all of it, in either order.
type Spool struct {
	source   io.Reader
	expected int64 // the declared length, or -1
	limit    int64
	subject  string

	head  []byte    // the body's start: all of a small one
	file  *tempFile // the rest
	size  int64     // how much was read of source
	ended error     // what ended source: io.EOF if the body is whole
	fault error     // why not all that was read is kept
	short error     // the failure, if any, of a body that ends before its declared length
}

// NewSpool returns the spool of source, whose declared length is expected, or -1.
func NewSpool(source io.Reader, expected, limit int64) Spool {
	return Spool{source: source, expected: expected, limit: limit}
}

// SpoolOf returns the spool of a body that is already in memory.
func SpoolOf(body []byte, limit int64) Spool {
	s := Spool{expected: -1, limit: limit, head: body, ended: io.EOF}
	s.count(len(body))
	return s
}

// Streamed reports whether the spool was made by [NewSpool].
func (s *Spool) Streamed() bool { return s.source != nil }

// SetSubject names the caller whose share of the temporary files the body counts against.
// A body that exceeds that share has a [Spool.Failure] from then on.
func (s *Spool) SetSubject(subject string) {
	if subject == s.subject {
		return
	}
	if s.subject = subject; s.file != nil {
		if err := s.file.setSubject(subject); err != nil {
			s.fault = fmt.Errorf("%w: %w", ErrDisk, err)
		}
	}
}

// Subject returns what [Spool.SetSubject] was given, or "".
func (s *Spool) Subject() string { return s.subject }

// Size returns how much of the body has been read.
func (s *Spool) Size() int64 { return s.size }

// Fill reads the body to its end, and returns [Spool.Failure].
func (s *Spool) Fill() error {
	if _, ok := s.Small(); !ok && s.Failure() == nil {
		for buffer := make([]byte, 64<<10); s.ended == nil && s.fault == nil; {
			_, _ = s.readAt(buffer, s.size) // an error ends the loop
		}
	}
	return s.Failure()
}

// Fail ends the body with err, for a source that hides its failures.
func (s *Spool) Fail(err error) { s.ended = err }

// FailIfShort makes err the failure of a body that ends before its declared length.
func (s *Spool) FailIfShort(err error) { s.short = err }

// Failure returns what stands in the way of having the whole body.
func (s *Spool) Failure() error {
	switch {
	case s.expected > s.limit:
		return ErrTooLarge
	case s.fault != nil:
		return s.fault
	case s.ended != io.EOF: //nolint:errorlint // a wrapped EOF is not a clean end
		return s.ended
	case s.size < s.expected:
		return s.short
	}
	return nil
}

// Small returns the whole body if it is small and can be read.
func (s *Spool) Small() (body []byte, ok bool) {
	for s.ended == nil && s.size <= Small && s.Failure() == nil {
		s.grow(1)
		var n int
		n, s.ended = s.source.Read(s.head[len(s.head):min(cap(s.head), Small+1)])
		s.head = s.head[:len(s.head)+n]
		s.count(n)
	}
	return s.head, s.size <= Small && s.Failure() == nil
}

// grow makes room for n more bytes. It trusts the declared length only in
// proportion to what has arrived.
func (s *Spool) grow(n int) {
	if cap(s.head)-len(s.head) >= n {
		return
	}
	want := max(4*s.size, 512)
	if s.expected >= s.size {
		want = min(max(want, 64<<10), s.expected+1)
	}
	s.head = slices.Grow(s.head, max(n, int(min(want, Small+1))-len(s.head)))
}

func (s *Spool) count(n int) {
	if s.size += int64(n); s.size > s.limit {
		s.fault = ErrTooLarge
	}
}

// readAt reads from offset, which is at most s.size. A reader at the front goes
// on after a fault, as it would without the guard.
func (s *Spool) readAt(p []byte, offset int64) (int, error) {
	switch held := int64(len(s.head)); {
	case offset < held:
		return copy(p, s.head[offset:]), nil
	case offset < s.size && s.fault != nil:
		return 0, s.fault
	case offset < s.size:
		n, err := s.file.readAt(p[:min(int64(len(p)), s.size-offset)], offset-held)
		if err != nil {
			s.fault = fmt.Errorf("%w: %w", ErrDisk, err)
		}
		return n, s.fault
	case s.ended != nil:
		return 0, s.ended
	}
	var n int
	n, s.ended = s.source.Read(p)
	if s.count(n); s.fault == nil {
		if err := s.keep(p[:n]); err != nil {
			s.fault = fmt.Errorf("%w: %w", ErrDisk, err)
		}
	}
	return n, s.ended
}

func (s *Spool) keep(p []byte) (err error) {
	if n := min(len(p), Small+1-len(s.head)); n > 0 {
		s.grow(n)
		s.head, p = append(s.head, p[:n]...), p[n:]
	}
	if s.file == nil {
		if len(p) == 0 {
			return nil
		}
		if s.file, err = newTempFile(s.subject, s.limit); err != nil {
			return err
		}
	}
	return s.file.write(p, s.ended == io.EOF) //nolint:errorlint // a wrapped EOF is not a clean end
}

// Close frees the temporary file.
func (s *Spool) Close() {
	if s.file != nil {
		s.file.close()
	}
}

// A Reader reads a spool's body from its start.
type Reader struct {
	spool  *Spool
	offset int64
	exact  bool // fail as soon as the spool cannot hold the body
}

func (r *Reader) Read(p []byte) (int, error) {
	if r.exact {
		if err := r.spool.Failure(); err != nil {
			return 0, err
		}
	}
	n, err := r.spool.readAt(p, r.offset)
	r.offset += int64(n)
	return n, err
}

// Close leaves the source to the server, which closes it after the handler.
func (*Reader) Close() error { return nil }

// Reader returns a reader for the handler.
func (s *Spool) Reader() Reader { return Reader{spool: s} }

// Open returns a reader for the guard, which needs the whole body or none.
func (s *Spool) Open() io.Reader { return &Reader{spool: s, exact: true} }
