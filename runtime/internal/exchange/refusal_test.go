package exchange

import (
	"strings"
	"testing"

	"github.com/idemgen/idemgen/runtime/internal/wire"
)

func TestProblemWithoutATypeHasTheTitleOfItsStatus(t *testing.T) {
	for _, c := range []struct {
		plan   *Plan
		reason wire.Outcome
		want   string
	}{
		{&Plan{}, wire.RequestInFlight, `"title":"Conflict"`},
		{&Plan{}, wire.KeyReused, `"title":"Unprocessable Content"`},
		{&Plan{}, wire.RequestTooLarge, `"title":"Content Too Large"`},
		{&Plan{DocsURL: "https://shop.test/keys"}, wire.RequestInFlight, `"title":"Request is in progress"`},
		{&Plan{ErrorBody: func(p Problem) any { return p }}, wire.RequestInFlight, `"title":"Request is in progress"`},
	} {
		if got := string(c.plan.refusal(c.reason, nil, 0).Body); !strings.Contains(got, c.want) {
			t.Errorf("got %s, want %s", got, c.want)
		}
	}
}
