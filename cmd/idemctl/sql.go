package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/go-sql-driver/mysql"
	_ "modernc.org/sqlite"

	"github.com/idemgen/idemgen/runtime/sqlstore"
)

const mysqlForm = "mysql://USER:PASSWORD@HOST:PORT/DATABASE"

var (
	// mysqlDSN matches go-sql-driver's own form, also behind the mysql:// that migration tools add.
	mysqlDSN = regexp.MustCompile(`(^|@|://)(tcp[46]?|unix)\(.*\)/|^[^/]*@(tcp)?/`)
	errDSN   = errors.New("that is a DSN of go-sql-driver, not a URL; write " + mysqlForm + ", and percent-encode any of @ / ? # & % in the password")

	sqliteScheme = regexp.MustCompile(`^(?i)sqlite3?:(//)?(file:)?`)
	// sqliteOptions matches the options of a driver at the end of a path.
	sqliteOptions = regexp.MustCompile(`\?\w+[=&].*$`)
)

func openMySQL(ctx context.Context, u *url.URL) (store, error) {
	database := strings.TrimPrefix(u.Path, "/")
	if u.Hostname() == "" || database == "" {
		return nil, errors.New("its URL needs a host and a database; write " + mysqlForm)
	}
	for name := range u.Query() {
		// The driver would connect without TLS, and then send such an option as a variable.
		if strings.Contains(strings.ToLower(name), "ssl") {
			return nil, errors.New("its URL has another client's option for TLS; write tls=true, or tls=skip-verify to accept any certificate")
		}
		if name == "user" || name == "password" || name == "strict" { // the driver panics at strict
			return nil, fmt.Errorf("its URL cannot have the option %s; write %s", name, mysqlForm)
		}
	}
	address := u.Host
	if u.Port() == "" {
		address = strings.TrimSuffix(address, ":") + ":3306"
	}
	// The driver takes the last slash for the start of the database.
	config, err := mysql.ParseDSN("tcp(" + address + ")/?" + strings.ReplaceAll(u.RawQuery, "/", "%2F"))
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errURL, err) // which has not seen the password
	}
	config.User, config.DBName, config.Logger = u.User.Username(), database, &mysql.NopLogger{}
	config.Passwd, _ = u.User.Password()
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return nil, err
	}
	db := sql.OpenDB(connector)
	return sqlstore.NewMySQL(db), db.PingContext(ctx)
}

func openSQLite(ctx context.Context, address string) (store, error) {
	path, err := findFile(sqliteScheme.ReplaceAllString(address, ""))
	if err != nil {
		return nil, err
	}
	// With mode=rw SQLite creates no file. The journal mode stays as the service has set it.
	options := fmt.Sprintf("mode=rw&_pragma=busy_timeout(%d)&_pragma=synchronous(full)", storeTimeout.Milliseconds()/2)
	name := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/"), RawQuery: options}
	db, err := sql.Open("sqlite", name.String())
	if err != nil {
		return nil, err
	}
	return sqlstore.NewSQLite(db), db.PingContext(ctx)
}

// findFile returns the absolute path of the file that text names. Text is a path as it stands or,
// if there is no such file, the rest of a URL, which may have escapes and a driver's options.
func findFile(text string) (string, error) {
	bare := sqliteOptions.ReplaceAllString(text, "")
	if bare == "" || bare == ":memory:" {
		return "", errors.New("its URL needs the path of the service's file; write sqlite:PATH")
	}
	paths := []string{text, bare}
	if decoded, err := url.PathUnescape(bare); err == nil {
		paths = append(paths, decoded)
	}
	for _, path := range paths {
		switch info, err := os.Stat(absolute(path)); {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return "", fmt.Errorf("%s: %w", absolute(bare), errors.Unwrap(err)) // an option may be a password
		case info.IsDir():
			return "", fmt.Errorf("%s is a directory; name the service's file in it", absolute(path))
		default:
			return absolute(path), nil
		}
	}
	if mysqlDSN.MatchString(text) {
		return "", errDSN
	}
	return "", fmt.Errorf("there is no file %s; write sqlite:relative/path or sqlite:/absolute/path", absolute(bare))
}

// absolute also expands ~/, which no shell does after sqlite:. It leaves .. to the system, to
// which that means another place behind a symbolic link.
func absolute(path string) string {
	dir, err := os.Getwd()
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		path = rest
		dir, err = os.UserHomeDir()
	}
	if err != nil || filepath.IsAbs(path) {
		return path
	}
	return dir + string(filepath.Separator) + path
}
