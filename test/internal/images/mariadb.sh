#!/bin/bash
# Behaves as the official image's entrypoint does: it drops root, and fills an empty data directory by way of a
# temporary server that listens on no address, makes the accounts and runs the init scripts.
set -eo pipefail
shopt -s nullglob
[[ $1 != -* ]] || set -- mariadbd "$@"
[ "$1" = mariadbd ] || exec "$@"

for name in ROOT_PASSWORD RANDOM_ROOT_PASSWORD DATABASE USER PASSWORD; do
	for variable in {MYSQL,MARIADB}_$name; do
		file=${variable}_FILE
		[ -z "${!file}" ] || export "$variable=$(<"${!file}")"
		[ -z "${!variable}" ] || export "MARIADB_$name=${!variable}"
		unset "$file"
	done
done
settings=$("$@" --verbose --help 2>/dev/null)
setting() { sed -n "s/^$1  *//p" <<<"$settings"; }
data=$(setting datadir) socket=$(setting socket)
mkdir -p "$data"
if ((UID == 0)); then
	chown -R mysql: "$data"
	exec gosu mysql "$0" "$@"
fi

[ -d "$data/mysql" ] || (
	[ -z "$MARIADB_RANDOM_ROOT_PASSWORD" ] || MARIADB_ROOT_PASSWORD=$SRANDOM$SRANDOM
	: "${MARIADB_ROOT_PASSWORD:?a new database needs a password}"
	mariadb-install-db --datadir="$data" --rpm --auth-root-authentication-method=normal "${@:2}" \
		--cross-bootstrap --skip-test-db --skip-log-bin
	"$@" --skip-networking &
	server=$!
	sql() { mariadb --socket="$socket" --user=root "$@"; }
	until sql -e 'select 1' >/dev/null 2>&1; do
		kill -0 $server
		sleep 0.1
	done
	health=$SRANDOM
	(umask 077 && printf '[mariadb-client]\nport=%s\nuser=healthcheck\npassword=%s\n' "$(setting port)" $health \
		>"$data/.my-healthcheck.cnf")
	sql <<-END
		drop user if exists root@'127.0.0.1', root@'::1';
		set password = password('$MARIADB_ROOT_PASSWORD');
		grant all on *.* to root@'%' identified by '$MARIADB_ROOT_PASSWORD' with grant option;
		create user healthcheck@'127.0.0.1' identified by '$health';
		${MARIADB_DATABASE:+create database $MARIADB_DATABASE;}
		${MARIADB_USER:+grant all on $MARIADB_DATABASE.* to $MARIADB_USER identified by "$MARIADB_PASSWORD";}
	END
	for script in /docker-entrypoint-initdb.d/*.sql; do
		MYSQL_PWD=$MARIADB_ROOT_PASSWORD sql ${MARIADB_DATABASE:+"$MARIADB_DATABASE"} <"$script"
	done
	kill $server
	wait $server
)
exec "$@"
