// Petstore is a small service whose orders are safe to retry, and finish even if
// nobody does.
//
// Keys and data are in one database: a SQLite file, or with -postgres or -mysql a
// server. Each order is then placed exactly once even if the process is killed,
// given a -bank that outlives it. With -redis, only the data is in the file.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/idemgen/idemgen/examples/petstore/bank"
	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/redisstore"
	"github.com/idemgen/idemgen/runtime/sqlstore"
)

type options struct {
	addr, bankURL                               string
	sqliteFile, postgresURL, mysqlDSN, redisURL string
	lease, storeTimeout, orderTime              time.Duration
	resume                                      bool
}

func main() {
	var o options
	flag.StringVar(&o.addr, "addr", "127.0.0.1:8080", "listen on this `address`")
	flag.StringVar(&o.sqliteFile, "sqlite", "", "keep keys and data in this SQLite `file` (default: petstore.db)")
	flag.StringVar(&o.postgresURL, "postgres", "", "keep keys and data in the Postgres database at this `URL`")
	flag.StringVar(&o.mysqlDSN, "mysql", "", "keep keys and data in the MySQL database at this `DSN`, such as user:password@tcp(host)/name")
	flag.StringVar(&o.redisURL, "redis", "", "keep keys in the Redis at this `URL`, and only data in the SQLite file")
	flag.StringVar(&o.bankURL, "bank", "", "charge at the bank at this `URL` (default: one inside this process)")
	flag.DurationVar(&o.lease, "lease", 30*time.Second, "how long a killed instance's claims block retries")
	flag.DurationVar(&o.storeTimeout, "store-timeout", 2*time.Second, "how long a call to the store for keys may take")
	flag.DurationVar(&o.orderTime, "order-time", 0, "make each order take this long, to see what a duplicate gets meanwhile")
	flag.BoolVar(&o.resume, "resume", true, "finish the orders that have failed, or whose process has died")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, o)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "petstore:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options) error {
	var data storage
	var store idempotency.Store
	file := sqliteDSN(cmp.Or(o.sqliteFile, "petstore.db"))
	switch {
	case o.postgresURL != "" && o.mysqlDSN != "", o.postgresURL+o.mysqlDSN != "" && o.sqliteFile+o.redisURL != "":
		return errors.New("-postgres, -mysql, and -sqlite or -redis each choose a store; give only one")
	case o.postgresURL != "":
		db, err := openPostgres(ctx, o.postgresURL)
		if err != nil {
			return fmt.Errorf("-postgres: %w", err)
		}
		defer db.close()
		data, store = db, db.keys
	case o.mysqlDSN != "":
		db, err := openDatabase(ctx, "mysql", o.mysqlDSN, mysqlSchema, sqlstore.NewMySQL)
		if err != nil {
			return fmt.Errorf("-mysql: %w", err)
		}
		defer db.close()
		data, store = db, db.keys
	case o.redisURL != "":
		redisOptions, err := redis.ParseURL(o.redisURL)
		if err != nil {
			return fmt.Errorf("-redis: %w", err)
		}
		rdb := redis.NewClient(redisOptions)
		defer rdb.Close()
		db, err := openDatabase(ctx, "sqlite", file, sqliteSchema, nil)
		if err != nil {
			return fmt.Errorf("-sqlite: %w", err)
		}
		defer db.close()
		data, store = db, redisstore.New(rdb)
	default:
		db, err := openDatabase(ctx, "sqlite", file, sqliteSchema, sqlstore.NewSQLite)
		if err != nil {
			return fmt.Errorf("-sqlite: %w", err)
		}
		defer db.close()
		data, store = db, db.keys
	}

	if o.bankURL == "" {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		defer listener.Close()
		go func() { _ = http.Serve(listener, bank.NewServer()) }()
		o.bankURL = "http://" + listener.Addr().String()
		slog.Info("the bank is at " + o.bankURL)
	}

	guard, err := newGuard(store, o)
	if err != nil {
		return err
	}
	// This runs after the server and Resume have stopped, and before the store's client closes.
	defer func() {
		if err := guard.Close(); err != nil {
			slog.Error("closing the guard", "error", err)
		}
	}()
	if err := guard.Check(ctx); err != nil {
		return err
	}

	s := &server{guard: guard, data: data, bank: bank.Client{URL: strings.TrimSuffix(o.bankURL, "/")}, orderTime: o.orderTime}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var resuming sync.WaitGroup
	var resumeErr error
	if o.resume {
		resuming.Go(func() {
			defer stop() // a service that cannot finish orders takes none
			if err := idempotency.Resume(ctx, guard, orderJob, s.order); !errors.Is(err, context.Canceled) {
				resumeErr = err
			}
		})
	}
	err = serve(ctx, o.addr, newHandler(s))
	stop()
	resuming.Wait() // before the guard closes
	return errors.Join(err, resumeErr)
}

// serve answers requests until ctx ends, and then lets those in flight finish.
func serve(ctx context.Context, addr string, handler http.Handler) error {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	slog.Info("listening on http://" + listener.Addr().String())

	httpServer := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- httpServer.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	ctx, cancel := context.WithTimeout(context.Background(), maxRun+10*time.Second)
	defer cancel()
	return httpServer.Shutdown(ctx)
}
