package idempotency

import (
	"reflect"
	"slices"

	"github.com/idemgen/idemgen/runtime/internal/moving"
)

// NewMovingStore returns a store that moves a live service from one store to another.
// Deploy it, wait for the longest ttl and a lease from when the last instance on from
// alone has stopped, and deploy to alone.
//
// It reads and writes both stores. So an instance on it and one on either store alone
// never both run a key, and they replay each other's responses. While either store is
// down it takes no new key.
//
// No transaction covers both stores, so [CompleteWith], [ResultWith] and the stores'
// CompleteTx and ResultTx fail under a guard on it. It has Scan if both stores have.
// A wrapper that changes values belongs around from or to, and not around the result.
//
// NewMovingStore panics if a store is nil, or if the two are the same.
func NewMovingStore(from, to Store) Store {
	for _, store := range []Store{from, to} {
		if v := reflect.ValueOf(store); store == nil || v.Kind() == reflect.Pointer && v.IsNil() {
			panic("idempotency: a store to move between is nil; pass the one that the service has, and the one that it is to have")
		}
	}
	source, target := layers(from), layers(to)
	for _, layer := range source {
		if reflect.ValueOf(layer).Comparable() && slices.Contains(target, layer) {
			panic("idempotency: the stores to move between are the same; pass the one that the service has, and the one that it is to have")
		}
	}
	return moving.New(source, target)
}
