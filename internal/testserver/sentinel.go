package testserver

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/idemgen/idemgen/internal/testwait"
)

// SentinelMaster is the name by which sentinels know their master.
const SentinelMaster = "main"

// Sentinel is a master and its replicas, watched by three sentinels.
type Sentinel struct {
	// Addrs are the addresses of the sentinels.
	Addrs []string
	// Master is the node that started as the master, or that [Sentinel.FailOver]
	// or [Sentinel.KillMaster] last saw promoted.
	Master *Redis

	t         testing.TB
	nodes     []*Redis
	sentinels []*redis.Client
}

// StartSentinel returns once the sentinels know one replica and each other.
func StartSentinel(t testing.TB) *Sentinel {
	t.Helper()
	return SystemRedis.StartSentinel(t, 1)
}

// StartSentinel is [StartSentinel] for this build, and that many replicas.
func (b Build) StartSentinel(t testing.TB, replicas int) *Sentinel {
	t.Helper()
	s := &Sentinel{t: t, Master: b.Start(t)}
	s.nodes = []*Redis{s.Master}
	for range replicas {
		s.nodes = append(s.nodes, s.Master.AddReplica())
	}

	host, port, _ := strings.Cut(s.Master.Addr, ":")
	for range 3 {
		dir := dataDir(t)
		file := filepath.Join(dir, "sentinel.conf")
		onFreePort(t, func(own int) error {
			// Until AllowFailover, a busy machine must not pass for a dead master.
			must(t, os.WriteFile(file, fmt.Appendf(nil, `bind 127.0.0.1
port %d
dir %q
sentinel monitor %s %s %s 2
sentinel down-after-milliseconds %[3]s 120000
sentinel failover-timeout %[3]s 3000
`, own, dir, SentinelMaster, host, port), 0o600))
			_, err := launch(t, exec.Command(b.program(t), file, "--sentinel"), "+monitor master", syscall.SIGKILL)
			if err == nil {
				s.Addrs = append(s.Addrs, loopback(own))
				s.sentinels = append(s.sentinels, admin(t, loopback(own)))
			}
			return err
		})
	}
	for _, sentinel := range s.sentinels {
		// This only saves time, so a version without it is no error.
		sentinel.Do(t.Context(), "sentinel", "debug", "publish-period", 300, "info-period", 1000)
	}
	s.awaitSentinels()
	return s
}

func (s *Sentinel) awaitSentinels() {
	s.t.Helper()
	want := fmt.Sprintf("status=ok,address=%s,slaves=%d,sentinels=3", s.Master.Addr, len(s.nodes)-1)
	for _, sentinel := range s.sentinels {
		testwait.For(s.t, "the sentinels to agree", func() bool {
			return strings.Contains(sentinel.Info(s.t.Context(), "sentinel").Val(), want)
		})
	}
}

// Replicate waits until each replica has every write that the master has taken.
func (s *Sentinel) Replicate() {
	s.t.Helper()
	s.Master.AwaitReplicas(len(s.nodes) - 1)
}

// AllowFailover makes the sentinels promote a replica within seconds if the
// master does not answer. It does not wait for that. Call it within 20 seconds
// of the master's end, after which sentinels take the replicas for too stale.
func (s *Sentinel) AllowFailover() { s.setDownAfter(2000) }

func (s *Sentinel) setDownAfter(milliseconds int) {
	s.t.Helper()
	for _, sentinel := range s.sentinels {
		must(s.t, sentinel.Do(s.t.Context(), "sentinel", "set", SentinelMaster, "down-after-milliseconds", milliseconds).Err())
	}
}

// FailOver makes a planned failover, and returns once the sentinels have made
// the old master a replica.
func (s *Sentinel) FailOver() {
	s.t.Helper()
	testwait.For(s.t, "a sentinel to start the failover", func() bool {
		return s.sentinels[0].Do(s.t.Context(), "sentinel", "failover", SentinelMaster).Err() == nil
	})
	s.awaitPromotion()
	s.Replicate()
}

// KillMaster kills the master, waits for the failover, and returns once the old
// master is back as a replica.
func (s *Sentinel) KillMaster() {
	s.t.Helper()
	old := s.Master
	old.Kill()
	s.AllowFailover()
	s.awaitPromotion()
	s.setDownAfter(120000)
	old.Restart()
	host, port, _ := strings.Cut(s.Master.Addr, ":")
	must(s.t, admin(s.t, old.Addr).Do(s.t.Context(), "replicaof", host, port).Err())
	s.Replicate()
}

// awaitPromotion waits until all sentinels name the same new master.
func (s *Sentinel) awaitPromotion() {
	s.t.Helper()
	old := s.Master
	testwait.For(s.t, "a replica's promotion", func() bool {
		promoted := slices.IndexFunc(s.nodes, func(node *Redis) bool {
			return node != old && !slices.ContainsFunc(s.sentinels, func(sentinel *redis.Client) bool {
				return !strings.Contains(sentinel.Info(s.t.Context(), "sentinel").Val(), "status=ok,address="+node.Addr+",")
			})
		})
		if promoted >= 0 {
			s.Master = s.nodes[promoted]
		}
		return promoted >= 0
	})
}
