package record

import (
	"encoding/json"
	"fmt"
)

// PartsKey returns the store key of a request whose key has several parts. text is
// that of [JoinParts]. No key of one part has the same store key, whatever its text.
func PartsKey(prefix, subject, scope, text string) string {
	return storeKey(prefix, "parts", subject, scope, text)
}

// JoinParts returns the text of a key of several parts, which is a stored format: a JSON
// array of strings, in the policy's order and without white space. A quote and a backslash
// follow a backslash, a byte below 0x20 is \u00 and two lower-case digits, and every other
// byte stands as it is. encoding/json does not promise to keep its own choice of escapes.
func JoinParts(parts []string) string {
	b := append(make([]byte, 0, 128), '[')
	for i, part := range parts {
		if i > 0 {
			b = append(b, ',')
		}
		b = append(b, '"')
		for _, c := range []byte(part) {
			switch {
			case c == '"' || c == '\\':
				b = append(b, '\\', c)
			case c < ' ':
				b = fmt.Appendf(b, `\u%04x`, c)
			default:
				b = append(b, c)
			}
		}
		b = append(b, '"')
	}
	return string(append(b, ']'))
}

// SplitParts returns the parts in a JSON array of two or more, however a person has spelt
// it, or nil. An element that is no string stands for its own text.
func SplitParts(text string) []string {
	var elements []json.RawMessage
	if json.Unmarshal([]byte(text), &elements) != nil || len(elements) < 2 {
		return nil
	}
	parts := make([]string, len(elements))
	for i, element := range elements {
		if json.Unmarshal(element, &parts[i]) != nil {
			parts[i] = string(element)
		}
	}
	return parts
}
