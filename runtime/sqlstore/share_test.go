package sqlstore

import (
	"testing"
	"time"
)

func TestOnlyABusyStorePauses(t *testing.T) {
	const ms = time.Millisecond
	for _, c := range []struct {
		name      string
		held, gap time.Duration
		want      int // pauses in 128 transactions
	}{
		{"short ones with gaps", ms, ms / 4, 0},
		{"short ones without", ms, 0, 2},
		{"long ones with gaps", 40 * ms, 5 * ms, 0},
		{"long ones without", 100 * ms, 0, 128},
	} {
		var s share
		now, pauses := time.Now(), 0
		for range 128 {
			pause := s.pause(now, now.Add(c.held))
			if now = now.Add(c.held + c.gap + pause); pause > 0 {
				pauses++
			}
		}
		if pauses != c.want {
			t.Errorf("%s: got %d pauses, want %d", c.name, pauses, c.want)
		}
	}
}
