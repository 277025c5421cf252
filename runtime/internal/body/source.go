package body

import "io"

const windowSize = 32 << 10

// A source is a text that is read once, from memory or through a window.
type source struct {
	rest   []byte    // at hand and not yet consumed
	reader io.Reader // what follows, or nil
	window []byte
	err    error // what cut reader short

	booleans bool // JSON's true and false are texts
}

// has reports whether n more bytes are left, and puts them in rest. Slices taken
// of rest before the call are no longer valid.
func (s *source) has(n int) bool {
	return len(s.rest) >= n || s.fill(n)
}

func (s *source) fill(n int) bool {
	if s.reader == nil {
		return false
	}
	held := copy(s.window, s.rest)
	for held < n && s.reader != nil {
		read, err := s.reader.Read(s.window[held:])
		held += read
		if err != nil {
			s.reader = nil
		}
		if err != io.EOF {
			s.err = err
		}
	}
	s.rest = s.window[:held]
	return held >= n
}

// accept consumes text if it comes next.
func (s *source) accept(text string) bool {
	if !s.has(len(text)) || string(s.rest[:len(text)]) != text {
		return false
	}
	s.rest = s.rest[len(text):]
	return true
}

func (s *source) drain() {
	for s.has(1) {
		s.rest = nil
	}
}

// hex returns the number in the given count of hexadecimal digits that start at
// offset, or -1. It consumes nothing.
func (s *source) hex(offset, digits int) (number rune) {
	if !s.has(offset + digits) {
		return -1
	}
	for _, c := range s.rest[offset : offset+digits] {
		switch lower := c | 0x20; {
		case '0' <= c && c <= '9':
			number = number<<4 | rune(c-'0')
		case 'a' <= lower && lower <= 'f':
			number = number<<4 | rune(lower-'a'+10)
		default:
			return -1
		}
	}
	return number
}
