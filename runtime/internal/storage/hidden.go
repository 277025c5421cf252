package storage

import "database/sql/driver"

// A Hidden is a claim or a record as the argument of a query. A driver gets its bytes, and a
// tracer or a query log a placeholder. Not even reflection sees into a function.
type Hidden struct{ value func() []byte }

const placeholder = "[record]"

// Hide returns value as an argument.
func Hide(value []byte) Hidden { return Hidden{func() []byte { return value }} }

// Value implements [driver.Valuer].
func (h Hidden) Value() (driver.Value, error) { return h.value(), nil }

func (Hidden) String() string { return placeholder }

// GoString is for the verb %#v.
func (Hidden) GoString() string { return placeholder }

// MarshalText is for logs in JSON.
func (Hidden) MarshalText() ([]byte, error) { return []byte(placeholder), nil }
