package redisstore

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/redis/go-redis/v9"
)

// maxBatchesOut bounds the goroutines that a hung server can hold.
const maxBatchesOut = 1024

// A sender takes commands to their server, and lets no caller wait past its
// deadline. go-redis ignores contexts by default, so commands run on a goroutine
// other than the caller's.
type sender struct {
	client pipeliner
	lane   *lane
	spare  sync.Pool // of calls whose callers have seen their end
	// inline is the client if it keeps deadlines. A lone caller then does without
	// that goroutine, whose waking costs as much as a round trip on an idle machine.
	inline node
	master *master // of inline
}

// keepsDeadlines reports whether a client with options returns by a context's
// deadline. A negative timeout turns deadlines off, and go-redis makes a TLS
// handshake without the context.
func keepsDeadlines(options *redis.Options) bool {
	return options.ContextTimeoutEnabled && options.ReadTimeout >= 0 && options.WriteTimeout >= 0 && options.TLSConfig == nil
}

// connections returns how many batches can be on their way to master. Any more would queue
// for its pool, each for a round trip of its own, where in a lane they merge into one.
func connections(master node) int {
	options := master.Options()
	return max(min(options.PoolSize, cmp.Or(options.MaxActiveConns, maxBatchesOut), maxBatchesOut), 1)
}

func newSender(client pipeliner, m *monitor) *sender {
	switch known := client.(type) {
	case cluster:
		return &sender{client: client, lane: byMaster(known, m, func(node *redis.Client) *lane {
			master := m.master(node.Options().Addr)
			return &lane{limit: connections(node), send: func(calls []*call) {
				// The cluster's own pipeline follows redirections.
				err := master.send(client, calls)
				reloadAfter(known, calls, err)
				finish(calls, err)
			}}
		})}
	case node:
		s := &sender{client: client, master: m.master(known.Options().Addr)}
		s.lane = &lane{limit: connections(known), send: func(calls []*call) { finish(calls, s.master.send(known, calls)) }}
		if keepsDeadlines(known.Options()) {
			s.inline = known
		}
		return s
	}
	// This client may have shards, and does not tell which a key is on. A pipeline
	// waits for all of its shards, so one that hangs would fail the others' keys.
	return &sender{client: client, lane: &lane{limit: maxBatchesOut, send: func(calls []*call) {
		var all sync.WaitGroup
		for alone := range slices.Chunk(calls, 1) {
			all.Go(func() { finish(alone, sendBatch(client, alone)) })
		}
		all.Wait()
	}}}
}

// send runs commands, which name key and carry about size bytes, in order. Unless
// it returns an error, each of them then has its own result, and seen, if it is not
// nil, what is known of their master.
func (s *sender) send(ctx context.Context, key string, size int, seen *view, commands ...redis.Cmder) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	c, spare := s.spare.Get().(*call)
	if !spare {
		c = &call{done: make(chan struct{}, 1)}
	}
	c.ctx, c.key, c.size, c.watched = ctx, key, size, seen != nil
	c.commands = append(c.room[:0], commands...)
	if s.inline != nil && s.lane.enter() {
		defer s.lane.leave()
		c.err = s.master.send(s.inline, []*call{c})
	} else {
		s.lane.add(c)
		select {
		case <-c.done:
		case <-ctx.Done():
			return fmt.Errorf("no answer in time: %w", ctx.Err())
		}
	}
	if seen != nil {
		*seen = c.view
	}
	err := c.err
	*c = call{done: c.done}
	s.spare.Put(c)
	return err
}

// byMaster returns a lane that only sorts calls into a lane for each master, so
// that one which hangs holds up no other. Even that takes a goroutine, since
// go-redis may have to ask the cluster for its slots.
func byMaster(client cluster, m *monitor, newLane func(master *redis.Client) *lane) *lane {
	var lanes sync.Map // by address
	return &lane{limit: maxBatchesOut, send: func(calls []*call) {
		for _, c := range calls {
			if err := contained(func() (err error) {
				c.node, err = client.MasterForKey(c.ctx, c.key)
				return err
			}); err != nil {
				c.end(err)
				continue
			}
			addr := c.node.Options().Addr
			own, ok := lanes.Load(addr)
			if !ok {
				m.routed.Store(true)
				own, _ = lanes.LoadOrStore(addr, newLane(c.node))
			}
			own.(*lane).add(c)
		}
	}}
}

// reloadAfter has client look at its cluster if a master has not answered. One
// that is gone sends no MOVED, so go-redis would learn of its successor only at
// the next periodic reload, by default up to a minute later.
func reloadAfter(client cluster, calls []*call, err error) {
	for _, c := range calls {
		if err == nil || isReply(err) {
			err = c.commands[len(c.commands)-1].Err()
		}
	}
	if err != nil && !isReply(err) {
		client.ReloadState(context.Background())
	}
}

// sendAlone sends a command that belongs to no call, and returns its error.
func sendAlone(ctx context.Context, client pipeliner, command redis.Cmder) error {
	return contained(func() error {
		pipeline := client.Pipeline()
		_ = pipeline.Process(ctx, command) // It only queues the command.
		_, err := pipeline.Exec(ctx)
		return err
	})
}

// sendBatch sends the commands of calls and then the others, in one pipeline. It
// returns only a failure that no command carries, such as a hook's.
func sendBatch(client pipeliner, calls []*call, others ...redis.Cmder) error {
	ctx, cancel := batchContext(calls)
	defer cancel()
	return contained(func() error {
		pipeline := client.Pipeline()
		for _, c := range calls {
			for _, command := range c.commands {
				_ = pipeline.Process(ctx, hideReply(command)) // It only queues the command.
			}
		}
		for _, command := range others {
			_ = pipeline.Process(ctx, command)
		}
		sent, err := pipeline.Exec(ctx)
		if slices.ContainsFunc(sent, func(command redis.Cmder) bool { return command.Err() != nil }) {
			return nil
		}
		return err
	})
}

// finish hands calls back to their callers.
func finish(calls []*call, err error) {
	for _, c := range calls {
		c.end(err)
	}
}

// contained turns a panic in the user's hooks into an error, since no server
// recovers one on the store's goroutines.
func contained(f func() error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("the client panicked: %v", p)
		}
	}()
	return f()
}
