#!/bin/sh
# Installs Redis, Postgres, PgBouncer and MariaDB where they are missing. Tests start
# private instances of each, so no system service needs to run.
set -eu

has_postgres() {
	command -v initdb >/dev/null && return
	for initdb in /usr/lib/postgresql/*/bin/initdb; do
		[ -x "$initdb" ] && return
	done
	return 1
}

# Some tests also run on other builds of Redis, and are skipped without them.
if command -v micromamba >/dev/null; then
	for build in redis6:redis-server=6 redis:'redis-server>=8' valkey:valkey-server; do
		prefix="$HOME/.cache/idemgen/${build%%:*}"
		[ -x "$prefix/bin/redis-server" ] || micromamba create -q -y -p "$prefix" -c conda-forge "${build#*:}"
	done
	# With IDEMGEN_MYSQL=mysql8, the tests that use MariaDB use MySQL 8 instead.
	prefix="$HOME/.cache/idemgen/mysql"
	if [ "${IDEMGEN_MYSQL:-}" = mysql8 ] && [ ! -x "$prefix/bin/mysqld" ]; then
		micromamba create -q -y -p "$prefix" -c conda-forge mysql-server=8
	fi
fi

debian=
brew=
if ! command -v redis-server >/dev/null; then
	debian="$debian redis-server"
	brew="$brew redis"
fi
if ! has_postgres; then
	debian="$debian postgresql"
	brew="$brew postgresql"
fi
if ! command -v pgbouncer >/dev/null && [ ! -x /usr/sbin/pgbouncer ]; then
	debian="$debian pgbouncer"
	brew="$brew pgbouncer"
fi
if ! command -v mariadbd >/dev/null && [ ! -x /usr/sbin/mariadbd ]; then
	debian="$debian mariadb-server"
	brew="$brew mariadb"
fi
[ -n "$debian" ] || exit 0

if command -v apt-get >/dev/null; then
	sudo=
	[ "$(id -u)" -eq 0 ] || sudo=sudo
	$sudo apt-get update -qq
	# shellcheck disable=SC2086 # a list of package names
	$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq $debian
elif command -v brew >/dev/null; then
	# shellcheck disable=SC2086 # a list of package names
	brew install $brew
else
	echo "install$brew with your package manager, put their programs on PATH, and run this again" >&2
	exit 1
fi
