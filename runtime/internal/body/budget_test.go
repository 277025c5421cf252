package body

import (
	"bytes"
	"errors"
	"io"
	"sync"
	"testing"
)

const testLimit = minDisk / diskBodies

// leaveRoom counts all but room bytes of the budget as taken, until the test ends.
func leaveRoom(t *testing.T, room int64) {
	t.Helper()
	onDisk.Add(minDisk - room)
	t.Cleanup(func() {
		if left := onDisk.Add(room - minDisk); left != 0 {
			t.Errorf("%d bytes are still counted", left)
		}
	})
}

// An upload is a body that arrives only as far as the test reads it.
type upload struct {
	Spool
	sent  []byte
	front Reader
}

// begin returns an upload of which filed bytes go to a file.
func begin(t *testing.T, subject string, filed int) *upload {
	u := &upload{sent: bytes.Repeat([]byte("abcdefg"), (Small+filed)/7+1)[:Small+1+filed]}
	u.Spool = NewSpool(bytes.NewReader(u.sent), -1, testLimit)
	u.SetSubject(subject)
	u.front = u.Reader()
	t.Cleanup(u.Close)
	return u.arrive(Small + 1)
}

func (u *upload) arrive(n int64) *upload {
	_, _ = io.CopyN(io.Discard, &u.front, n) // wantWhole and wantRefused tell
	return u
}

func (u *upload) wantWhole(t *testing.T) {
	t.Helper()
	if got, err := io.ReadAll(u.Open()); err != nil || u.Failure() != nil || !bytes.Equal(got, u.sent) {
		t.Errorf("got %d of %d bytes, and %v", len(got), len(u.sent), err)
	}
}

func (u *upload) wantRefused(t *testing.T) {
	t.Helper()
	if err := u.Fill(); !errors.Is(err, ErrDisk) {
		t.Errorf("got %v, want ErrDisk", err)
	}
}

func TestStalledUploadsMakeRoomForOthers(t *testing.T) {
	for name, c := range map[string]struct{ staller, other string }{
		"both known": {"mallory", "alice"}, "neither known": {"", ""}, "one subject": {"anyone", "anyone"},
		"staller known": {"mallory", ""}, "other known": {"", "alice"},
	} {
		t.Run(name, func(t *testing.T) {
			const each = 32 << 10
			leaveRoom(t, 64*each)
			var stalled []*upload
			for range 66 {
				stalled = append(stalled, begin(t, c.staller, each+1).arrive(each))
			}
			begin(t, c.other, 8*each).wantWhole(t)
			if over := onDisk.Load() - minDisk; over > 0 {
				t.Errorf("the files are %d bytes over the bound", over)
			}
			stalled[9].wantRefused(t)
			stalled[11].wantWhole(t)
		})
	}
}

func TestTheCallerThatHoldsMostLosesRoomFirst(t *testing.T) {
	leaveRoom(t, 400)
	slow := begin(t, "alice", 100).arrive(100)
	first, second := begin(t, "mallory", 150).arrive(150), begin(t, "mallory", 150).arrive(150)
	begin(t, "bob", 100).wantWhole(t)
	first.wantRefused(t) // although only its end was missing
	second.wantWhole(t)
	begin(t, "mallory", 100).wantRefused(t)
	slow.wantWhole(t)
}

func TestASubjectThatIsLearntLateCounts(t *testing.T) {
	leaveRoom(t, 400)
	slow, large := begin(t, "", 100).arrive(100), begin(t, "", 300).arrive(300)
	slow.SetSubject("alice")
	begin(t, "bob", 100).wantWhole(t)
	slow.wantWhole(t)
	large.wantRefused(t)
}

func TestATrickleCountsAsAStall(t *testing.T) {
	leaveRoom(t, 2*Small)
	steady := begin(t, "", 2*Small).arrive(1)
	trickle := begin(t, "", Small).arrive(Small / 2)
	steady.arrive(Small)
	trickle.arrive(1)
	other := begin(t, "", Small/2)
	other.wantWhole(t)
	other.Close()
	trickle.wantRefused(t)
	steady.wantWhole(t)
}

func TestACallersOnlyBodyMayTakeTheLastRoomAndKeepsItsFile(t *testing.T) {
	leaveRoom(t, 400)
	whole := begin(t, "mallory", 400)
	whole.wantWhole(t)
	begin(t, "alice", 1).wantRefused(t)
	whole.wantWhole(t)
}

func TestWholeBodiesOfOneCallerLeaveRoomForOthers(t *testing.T) {
	for name, send := range map[string]func(t *testing.T, subject string, filed int) *upload{
		"known from the start": begin,
		"known once the body is whole": func(t *testing.T, subject string, filed int) *upload {
			u := begin(t, "", filed)
			_ = u.Fill() // wantWhole and wantRefused tell
			u.SetSubject(subject)
			return u
		},
	} {
		t.Run(name, func(t *testing.T) {
			leaveRoom(t, 1600)
			var running []*upload
			for i := range 14 {
				running = append(running, send(t, "mallory", 100))
				running[i].wantWhole(t)
			}
			for range 2 {
				send(t, "mallory", 100).wantRefused(t)
			}
			send(t, "alice", 50).wantWhole(t)
			send(t, "alice", 50).wantWhole(t)
			send(t, "bob", 100).wantWhole(t)
			for _, u := range running {
				u.SetSubject("mallory")
				u.wantWhole(t)
				u.Close()
			}
			send(t, "mallory", 100).wantWhole(t)
		})
	}
}

func TestAGuardWithALowerBoundTakesOnlyTheRoomThatItNeeds(t *testing.T) {
	leaveRoom(t, 0)
	var stalled []*upload
	for range 3 {
		u := begin(t, "mallory", 100)
		u.limit = 2 * testLimit
		stalled = append(stalled, u.arrive(100))
	}
	begin(t, "alice", 100).arrive(30).arrive(30).wantWhole(t)
	stalled[0].wantRefused(t)
	stalled[1].wantWhole(t)
}

func TestUploadsThatCompeteAreWholeOrRefused(t *testing.T) {
	leaveRoom(t, Small)
	var all sync.WaitGroup
	for _, subject := range []string{"", "", "", "a", "a", "a", "b", "c"} {
		u := begin(t, subject, Small/2).arrive(Small / 8)
		all.Go(func() {
			defer u.Close()
			if err := u.Fill(); err == nil {
				u.wantWhole(t)
			} else {
				u.wantRefused(t)
			}
		})
	}
	all.Wait()
}
