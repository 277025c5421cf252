package client

import (
	"testing"

	"github.com/idemgen/idemgen/internal/e2e/client/api"
)

func TestACallIsRetriedOnlyWithEveryPartOfItsKey(t *testing.T) {
	s := &shop{lose: loseFirst(2)}
	_, err := s.open(t).ReorderWithResponse(t.Context(), &api.ReorderParams{Basket: new(17)}, cat)
	check(t, err)
	s.expect(t, 3, 1)

	s = &shop{lose: loseFirst(2)}
	if _, err := s.open(t).ReorderWithResponse(t.Context(), &api.ReorderParams{}, cat); err == nil {
		t.Error("got no error for a lost response")
	}
	s.expect(t, 1, 1)
}
