package body

import (
	"bytes"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// jsonKey returns the key at p in the text's first JSON value. Off the pointer's
// way it follows only quotes and brackets, which needs no stack.
func (s *source) jsonKey(p Pointer) (key string, err error) {
	s.accept("\uFEFF")
	return s.find(p)
}

// find consumes a value, and returns the key at p within it.
func (s *source) find(p Pointer) (key string, err error) {
	switch c := s.peek(); {
	case len(p) == 0:
		return s.key()
	case c == '{':
		return s.findInObject(p)
	case c == '[':
		return s.findInArray(p)
	}
	s.skipValue()
	return "", nil
}

// findInObject reads on after the key: of two members, a decoder takes the last or
// merges them, and for a struct it ignores the letter case of their names.
func (s *source) findInObject(p Pointer) (key string, err error) {
	s.rest = s.rest[1:]
	for found := false; s.token('"'); s.token(',') {
		match, exact := s.matchName(p[0])
		switch {
		case !s.token(':'):
			return key, nil
		case !match:
			s.skipValue()
		case found || !exact:
			return "", ErrInvalidKey
		default:
			found = true
			if key, err = s.find(p[1:]); err != nil {
				return "", err
			}
		}
	}
	s.token('}')
	return key, nil
}

func (s *source) findInArray(p Pointer) (key string, err error) {
	s.rest = s.rest[1:]
	for before := Index(p[0]); before >= 0 && s.peek() != ']'; before-- {
		if before > 0 {
			s.skipValue()
		} else if key, err = s.find(p[1:]); err != nil {
			return "", err
		}
		if !s.token(',') {
			break
		}
	}
	s.skipNested()
	return key, nil
}

// key consumes the value in the key's place.
func (s *source) key() (key string, err error) {
	var buffer [maxBytes + utf8.UTFMax]byte
	text := buffer[:0]
	if s.token('"') {
		// A decoder reads all that is broken as U+FFFD, which would make one key of many.
		for r, sound := s.char(); r != endOfString; r, sound = s.char() {
			if text = utf8.AppendRune(text, r); !sound || len(text) > maxBytes {
				return "", ErrInvalidKey
			}
		}
		if !s.accept(`"`) {
			return "", ErrInvalidKey
		}
		return checked(string(text))
	}
	for len(text) <= maxChars && s.has(1) && !endsWord[s.rest[0]] {
		text, s.rest = append(text, s.rest[0]), s.rest[1:]
	}
	if string(text) == "null" {
		return "", nil
	}
	if key = string(text); s.booleans && (key == "true" || key == "false") {
		return key, nil
	}
	if !natural(strings.TrimPrefix(key, "-")) {
		return "", ErrInvalidKey
	}
	return checked(key)
}

// matchName consumes the rest of a string. It reports whether that is name in any
// letter case, as encoding/json folds it, and whether it is name exactly.
func (s *source) matchName(name string) (match, exact bool) {
	match, exact = true, true
	for _, want := range name {
		if r, _ := s.char(); r != want {
			if match, exact = sameLetter(r, want), false; !match {
				break
			}
		}
	}
	if match && s.accept(`"`) {
		return true, exact
	}
	s.skipString()
	return false, false
}

// sameLetter reports whether a and b, which differ, are cases of one letter.
func sameLetter(a, b rune) bool {
	if a < utf8.RuneSelf && b < utf8.RuneSelf {
		return a^b == 0x20 && 'a' <= b|0x20 && b|0x20 <= 'z'
	}
	for r := unicode.SimpleFold(b); r != b; r = unicode.SimpleFold(r) {
		if r == a {
			return true
		}
	}
	return false
}

const endOfString = -1

// char consumes a string's next character, and never its closing quote. A broken
// one is not sound, and reads as it does in encoding/json.
func (s *source) char() (r rune, sound bool) {
	if !s.has(1) || s.rest[0] == '"' {
		return endOfString, true
	}
	r, size := rune(s.rest[0]), 1
	switch {
	case r == '\\':
		return s.escape()
	case r >= utf8.RuneSelf:
		s.has(utf8.UTFMax)
		r, size = utf8.DecodeRune(s.rest)
	}
	s.rest = s.rest[size:]
	return r, r >= ' ' && (r != utf8.RuneError || size > 1)
}

func (s *source) escape() (r rune, sound bool) {
	if r = s.codeUnit(); r >= 0 {
		s.rest = s.rest[len(`\u0000`):]
		if !utf16.IsSurrogate(r) {
			return r, true
		}
		if r = utf16.DecodeRune(r, s.codeUnit()); r == utf8.RuneError {
			return r, false
		}
		s.rest = s.rest[len(`\u0000`):]
		return r, true
	}
	if !s.has(2) {
		s.rest = nil
		return utf8.RuneError, false
	}
	i := strings.IndexByte(`"\/bfnrt`, s.rest[1])
	if s.rest = s.rest[2:]; i < 0 {
		return utf8.RuneError, false
	}
	return rune("\"\\/\b\f\n\r\t"[i]), true
}

// codeUnit returns the number in the \u escape that comes next, or -1.
func (s *source) codeUnit() rune {
	if !s.has(2) || string(s.rest[:2]) != `\u` {
		return -1
	}
	return s.hex(2, 4)
}

// endsWord has the bytes that end a number or a literal.
var endsWord = [256]bool{' ': true, '\t': true, '\r': true, '\n': true, ',': true, '}': true, ']': true}

// peek skips white space, and returns the next byte, or zero at the end.
func (s *source) peek() byte {
	for s.has(1) {
		if c := s.rest[0]; c > ' ' || !endsWord[c] {
			return c
		}
		s.rest = s.rest[1:]
	}
	return 0
}

// token consumes c if it comes next after white space.
func (s *source) token(c byte) bool {
	if s.peek() != c {
		return false
	}
	s.rest = s.rest[1:]
	return true
}

func (s *source) skipValue() {
	switch s.peek() {
	case '"':
		s.rest = s.rest[1:]
		s.skipString()
	case '{', '[':
		s.rest = s.rest[1:]
		s.skipNested()
	default:
		for s.has(1) && !endsWord[s.rest[0]] {
			s.rest = s.rest[1:]
		}
	}
}

// skipString consumes the rest of a string.
func (s *source) skipString() {
	for s.has(1) {
		end := bytes.IndexByte(s.rest, '"')
		quoted := end >= 0
		if !quoted {
			end = len(s.rest)
		}
		escaped := false
		for i := end - 1; i >= 0 && s.rest[i] == '\\'; i-- {
			escaped = !escaped
		}
		if s.rest = s.rest[end:]; (quoted || escaped) && s.has(1) {
			s.rest = s.rest[1:]
		}
		if quoted && !escaped {
			return
		}
	}
}

// nests has the bytes that matter inside a value that is skipped.
var nests = [256]bool{'"': true, '{': true, '[': true, '}': true, ']': true}

// skipNested consumes the rest of an object or array.
func (s *source) skipNested() {
	for depth := 1; depth > 0 && s.has(1); {
		rest, i, inString := s.rest, 0, false
		for ; i < len(rest) && depth > 0 && !inString; i++ {
			switch c := rest[i]; {
			case !nests[c]:
			case c == '"':
				// Most strings end before an escape or the window does, and need no call.
				for i++; i < len(rest)-1 && rest[i] != '"' && rest[i] != '\\'; {
					i++
				}
				if inString = i == len(rest) || rest[i] != '"'; inString {
					i--
				}
			case c == '{' || c == '[':
				depth++
			default:
				depth--
			}
		}
		if s.rest = rest[i:]; inString {
			s.skipString()
		}
	}
}
