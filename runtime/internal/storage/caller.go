package storage

import (
	"context"
	"time"

	"github.com/idemgen/idemgen/runtime/internal/record"
)

// callerKey has the [Store] in the context of its calls.
type callerKey struct{}

func caller(ctx context.Context) *Store {
	s, _ := ctx.Value(callerKey{}).(*Store)
	return s
}

var plainCodec record.Codec

// CodecOf returns the codec of the guard whose call has ctx, or else one without keys.
func CodecOf(ctx context.Context) *record.Codec {
	if s := caller(ctx); s != nil {
		return s.Codec
	}
	return &plainCodec
}

// MaxBody tells a backend the largest body or result that the guard whose call has ctx
// puts in a record. For any other context it returns 0.
func MaxBody(ctx context.Context) int64 {
	if s := caller(ctx); s != nil {
		return s.MaxBody
	}
	return 0
}

// Lapsed tells a backend whether the guard whose call has ctx takes claim, which has left
// to live, for that of a running attempt whose lease has ended, and how long ago that was.
func Lapsed(ctx context.Context, key string, claim []byte, left time.Duration) (ago time.Duration, lapsed bool) {
	s := caller(ctx)
	if s == nil {
		return 0, false
	}
	r, err := s.Codec.Decode(key, claim)
	return r.Attempt.TTL - left, err == nil && r.Kind == record.Claim && r.Attempt.Progress == record.Running && left <= r.Attempt.TTL
}

// Spend returns the record that spends key, for a backend that can never hold value. It
// returns value if that is no record of the guard whose call has ctx.
func Spend(ctx context.Context, key string, value []byte) []byte {
	return spend(CodecOf(ctx), key, value)
}

func spend(codec *record.Codec, key string, value []byte) []byte {
	r, err := codec.Decode(key, value)
	if err != nil {
		return value
	}
	return codec.Encode(key, &record.Record{Kind: record.Spent, Fingerprint: r.Fingerprint, Steps: r.Steps, Attempt: r.Attempt})
}

// Renews tells a backend whether claim, in the place of old, only goes on with the same
// running attempt of the guard whose call has ctx.
func Renews(ctx context.Context, key string, old, claim []byte) bool {
	was, err := CodecOf(ctx).Decode(key, old)
	next, nextErr := CodecOf(ctx).Decode(key, claim)
	return err == nil && nextErr == nil && was.Attempt.Owner == next.Attempt.Owner && next.Attempt.Progress == record.Running
}

// IsStep tells a backend whether a guard's Complete with claim stores a step's result. No
// attempt claims such a key, so a token stands in the claim's place.
func IsStep(ctx context.Context, claim []byte) bool {
	return caller(ctx) != nil && len(claim) == len(record.Token{})
}
