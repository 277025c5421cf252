package testserver

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/idemgen/idemgen/internal/testwait"
)

const (
	clusterSlots   = 16384
	clusterMasters = 3
)

// Cluster is a Redis Cluster of three masters.
type Cluster struct {
	Nodes []*Redis
	// Addrs are the addresses of Nodes.
	Addrs []string
	// Replicas are those of [Cluster.AddReplica], in its order.
	Replicas []*Redis

	t      testing.TB
	build  Build
	args   []string
	admins []*redis.Client
	owners [clusterSlots]int // each slot's index in Nodes
}

// StartCluster returns once every node serves its third of the slots.
func StartCluster(t testing.TB) *Cluster {
	t.Helper()
	return SystemRedis.StartCluster(t)
}

// StartCluster is [StartCluster] for this build. The arguments are added to each
// node's command line.
func (b Build) StartCluster(t testing.TB, args ...string) *Cluster {
	t.Helper()
	c, ctx := &Cluster{t: t, build: b, args: args}, t.Context()
	for i := range clusterMasters {
		node, client := c.startNode()
		first, end := i*clusterSlots/clusterMasters, (i+1)*clusterSlots/clusterMasters
		must(t, client.ClusterAddSlotsRange(ctx, first, end-1).Err())
		must(t, client.Do(ctx, "cluster", "set-config-epoch", i+1).Err())
		for slot := first; slot < end; slot++ {
			c.owners[slot] = i
		}
		c.introduce(client)
		c.Nodes, c.Addrs, c.admins = append(c.Nodes, node), append(c.Addrs, node.Addr), append(c.admins, client)
	}
	c.Addrs = slices.Clip(c.Addrs) // each go-redis client appends the nodes that it finds
	for _, client := range c.admins {
		testwait.For(t, "the cluster to form", func() bool {
			return strings.Contains(client.ClusterInfo(ctx).Val(), "cluster_state:ok")
		})
	}
	return c
}

func (c *Cluster) startNode() (*Redis, *redis.Client) {
	c.t.Helper()
	// A node that a test pauses, or a busy machine starves, stays a member.
	node := c.build.Start(c.t, append([]string{"--cluster-enabled", "yes", "--cluster-node-timeout", "120000"}, c.args...)...)
	return node, admin(c.t, node.Addr)
}

// introduce has a new node meet the others.
func (c *Cluster) introduce(node *redis.Client) {
	c.t.Helper()
	for _, addr := range c.Addrs {
		host, port, _ := strings.Cut(addr, ":")
		must(c.t, node.ClusterMeet(c.t.Context(), host, port).Err())
	}
}

// AddReplica starts a replica of the owner of key, and returns once it has the
// owner's data. promote makes it take the owner's slots, as a failover does, and
// returns once the other masters know.
func (c *Cluster) AddReplica(key string) (promote func()) {
	t, ctx := c.t, c.t.Context()
	t.Helper()
	slot := c.slot(key)
	owner := c.id(c.owners[slot])
	node, replica := c.startNode()
	c.Replicas = append(c.Replicas, node)
	c.introduce(replica)
	testwait.For(t, "the replica to meet its master", func() bool { return replica.ClusterReplicate(ctx, owner).Err() == nil })
	testwait.For(t, "the replica to catch up", func() bool {
		return strings.Contains(replica.Info(ctx, "replication").Val(), "master_link_status:up") &&
			strings.Contains(replica.ClusterInfo(ctx).Val(), "cluster_state:ok")
	})
	awaitReplicas(t, c.admins[c.owners[slot]], "{"+key+"}:testserver:writes", 1)
	for _, master := range c.admins {
		testwait.For(t, "the masters to meet the replica", func() bool {
			return strings.Contains(master.ClusterNodes(ctx).Val(), node.Addr)
		})
	}
	return func() {
		t.Helper()
		must(t, replica.Do(ctx, "cluster", "failover", "takeover").Err())
		for i, master := range c.admins {
			testwait.For(t, "the masters to learn of the failover", func() bool {
				if i == c.owners[slot] {
					return true
				}
				err := master.Exists(ctx, key).Err()
				return err != nil && strings.HasSuffix(err.Error(), node.Addr)
			})
		}
	}
}

// ForceFailover promotes the replica of key's master by CLUSTER FAILOVER FORCE,
// which leaves the master taking writes until it hears of that. It returns once
// the old master confirms the writes of the new one. Owner does not follow it.
func (c *Cluster) ForceFailover(key string) {
	t, ctx := c.t, c.t.Context()
	t.Helper()
	slot := c.slot(key)
	var addr string
	for _, voter := range c.admins {
		testwait.For(t, "the nodes to know the replica of the key's master", func() bool {
			return slices.ContainsFunc(voter.ClusterSlots(ctx).Val(), func(slots redis.ClusterSlot) bool {
				if slot < slots.Start || slot > slots.End || len(slots.Nodes) < 2 {
					return false
				}
				addr = slots.Nodes[1].Addr
				return true
			})
		})
	}
	replica := admin(t, addr)
	var asked time.Time
	testwait.For(t, "the replica's promotion", func() bool {
		if strings.Contains(replica.Info(ctx, "replication").Val(), "role:master") {
			return true
		}
		// A replica that gets too few votes gives up after five seconds.
		if time.Since(asked) > 6*time.Second {
			must(t, replica.Do(ctx, "cluster", "failover", "force").Err())
			asked = time.Now()
		}
		return false
	})
	awaitReplicas(t, replica, "{"+key+"}:testserver:writes", 1)
}

// Owner returns the node that owns key's slot.
func (c *Cluster) Owner(key string) *Redis {
	c.t.Helper()
	return c.Nodes[c.owners[c.slot(key)]]
}

func (c *Cluster) slot(key string) int {
	c.t.Helper()
	slot, err := c.admins[0].ClusterKeySlot(c.t.Context(), key).Result()
	must(c.t, err)
	return int(slot)
}

func (c *Cluster) id(node int) string {
	c.t.Helper()
	id, err := c.admins[node].Do(c.t.Context(), "cluster", "myid").Text()
	must(c.t, err)
	return id
}

// A Move takes a slot to another node, in the steps of a resharding.
type Move struct {
	cluster        *Cluster
	slot, from, to int
}

// StartMove opens the move of key's slot. From now on, the slot's owner answers
// ASK for a key that it does not hold.
func (c *Cluster) StartMove(key string) *Move {
	c.t.Helper()
	slot := c.slot(key)
	m := &Move{cluster: c, slot: slot, from: c.owners[slot], to: (c.owners[slot] + 1) % clusterMasters}
	m.setSlot(m.to, "importing", m.from)
	m.setSlot(m.from, "migrating", m.to)
	return m
}

// MigrateKeys carries the slot's keys over, and leaves the move open.
func (m *Move) MigrateKeys() {
	c := m.cluster
	c.t.Helper()
	ctx, source := c.t.Context(), c.admins[m.from]
	host, port, _ := strings.Cut(c.Addrs[m.to], ":")
	keys, err := source.ClusterGetKeysInSlot(ctx, m.slot, 1<<20).Result()
	must(c.t, err)
	for _, key := range keys {
		must(c.t, source.Migrate(ctx, host, port, key, 0, patience).Err())
	}
}

// Finish completes the move. From now on, the former owner answers MOVED.
func (m *Move) Finish() {
	m.cluster.t.Helper()
	m.MigrateKeys()
	for i := range clusterMasters { // the new owner first
		m.setSlot((m.to+i)%clusterMasters, "node", m.to)
	}
	m.cluster.owners[m.slot] = m.to
}

// setSlot tells the node on that the slot is in state with regard to other.
func (m *Move) setSlot(on int, state string, other int) {
	c := m.cluster
	c.t.Helper()
	must(c.t, c.admins[on].Do(c.t.Context(), "cluster", "setslot", m.slot, state, c.id(other)).Err())
}
