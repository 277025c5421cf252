package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/pgstore"
	"github.com/idemgen/idemgen/runtime/redisstore"
)

// A store has the optional methods that the commands need.
type store interface {
	idempotency.Store
	Check(ctx context.Context) error
	Scan(ctx context.Context, prefix, cursor string, onlyClaims bool) (keys []string, next string, err error)
}

// errURL stands in for the errors of parsers, which quote the URL or a part of it.
var errURL = errors.New("its URL is invalid; check the port, the database and the options, and percent-encode any of @ / ? # & % in a password")

// open connects to the store at address. The connections end with the process.
func open(ctx context.Context, address string) (store, error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	if sqliteScheme.MatchString(address) {
		return openSQLite(ctx, address)
	}
	if mysqlDSN.MatchString(address) {
		return nil, errDSN
	}
	u, err := url.Parse(address)
	// An @ after the host means that a part of the password would be taken for the host.
	if err != nil || strings.Contains(address, "#") || strings.Contains(u.EscapedPath()+u.RawQuery, "@") {
		return nil, errURL
	}
	if _, err := url.ParseQuery(u.RawQuery); err != nil {
		return nil, errURL
	}
	if u.Opaque == "" {
		switch u.Scheme {
		case "postgres", "postgresql":
			return openPostgres(ctx, u)
		case "mysql", "mariadb":
			return openMySQL(ctx, u)
		case "redis", "rediss", "redis+cluster", "rediss+cluster", "redis+sentinel", "rediss+sentinel":
			return openRedis(ctx, u)
		}
	}
	return nil, errors.New("its URL must start with postgres://, mysql://, sqlite:, redis://, redis+cluster:// or redis+sentinel://, with rediss for TLS")
}

func openPostgres(ctx context.Context, u *url.URL) (store, error) {
	config, err := pgxpool.ParseConfig(u.String())
	if err != nil {
		// The cause is an option or a file. The error around it has the URL.
		if cause := errors.Unwrap(err); cause != nil {
			return nil, fmt.Errorf("%w: %w", errURL, cause)
		}
		return nil, errURL
	}
	pool, err := pgxpool.NewWithConfig(context.WithoutCancel(ctx), config)
	if err != nil {
		return nil, err
	}
	return pgstore.New(pool), pool.Ping(ctx)
}

func openRedis(ctx context.Context, u *url.URL) (store, error) {
	redis.SetLogger(silentLog{})
	var mode string
	u.Scheme, mode, _ = strings.Cut(u.Scheme, "+")
	query := u.Query()
	failover := &redis.FailoverOptions{
		MasterName: query.Get("master_name"), SentinelAddrs: query["addr"],
		SentinelUsername: query.Get("sentinel_username"), SentinelPassword: query.Get("sentinel_password"),
	}
	cluster := &redis.ClusterOptions{Addrs: query["addr"]}
	if mode != "" {
		for _, name := range []string{"addr", "master_name", "sentinel_username", "sentinel_password"} {
			query.Del(name)
		}
	}
	u.RawQuery = query.Encode()
	o, err := redis.ParseURL(u.String())
	if err != nil || u.Host == "" {
		return nil, errURL
	}
	if mode == "" {
		if mode, err = redisMode(ctx, *o); err != nil {
			return nil, err
		}
	}
	if o.TLSConfig != nil && (mode == "cluster" || mode == "sentinel") {
		o.TLSConfig.ServerName = "" // each server is verified by its own name
	}
	var client redis.UniversalClient
	switch {
	case mode == "cluster":
		cluster.Addrs = append(cluster.Addrs, o.Addr)
		cluster.Username, cluster.Password, cluster.TLSConfig = o.Username, o.Password, o.TLSConfig
		client = redis.NewClusterClient(cluster)
	case mode == "sentinel" && failover.MasterName == "":
		return nil, errors.New("a sentinel needs its master's name; write redis+sentinel://HOST:PORT?master_name=NAME")
	case mode == "sentinel":
		failover.SentinelAddrs = append(failover.SentinelAddrs, o.Addr)
		failover.Username, failover.Password, failover.TLSConfig, failover.DB = o.Username, o.Password, o.TLSConfig, o.DB
		client = redis.NewFailoverClient(failover)
	default:
		client = redis.NewClient(o)
	}
	return redisstore.New(client), await(ctx, func() error { return client.Ping(ctx).Err() })
}

// redisMode asks a server whether it is "standalone", a "cluster" node or a "sentinel". A node
// alone would answer a search with its own share of the keys. HELLO needs no right.
func redisMode(ctx context.Context, o redis.Options) (string, error) {
	client := redis.NewClient(&o)
	defer func() { _ = client.Close() }()
	var hello map[string]any
	err := await(ctx, func() (err error) {
		cmd := redis.NewMapStringInterfaceCmd(ctx, "hello", 2)
		_ = client.Process(ctx, cmd)
		hello, err = cmd.Result()
		return err
	})
	if err != nil {
		if !redis.HasErrorPrefix(err, "unknown command") {
			return "", err
		}
		if client.ClusterSlots(ctx).Err() == nil {
			return "cluster", nil
		}
	}
	mode, _ := hello["mode"].(string)
	return mode, nil
}

// await returns what work does, or earlier if ctx ends.
func await(ctx context.Context, work func() error) error {
	done := make(chan error, 1)
	go func() { done <- work() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// silentLog drops what go-redis would print past [command.say].
type silentLog struct{}

func (silentLog) Printf(context.Context, string, ...any) {}
