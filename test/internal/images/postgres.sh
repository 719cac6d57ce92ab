#!/bin/bash
# Behaves as the official image's entrypoint does: it drops root, and fills an empty data directory by way of a
# temporary server that listens on no address and runs the init scripts.
set -eo pipefail
shopt -s nullglob
[[ $1 != -* ]] || set -- postgres "$@"
[ "$1" = postgres ] || exec "$@"

for name in POSTGRES_{USER,PASSWORD,DB,INITDB_ARGS}; do
	file=${name}_FILE
	[ -z "${!file}" ] || export "$name=$(<"${!file}")"
	unset "$file"
done
mkdir -p "$PGDATA"
chmod 700 "$PGDATA" || true
if ((UID == 0)); then
	chown -R postgres "$PGDATA"
	exec gosu postgres "$0" "$@"
fi

[ -s "$PGDATA/PG_VERSION" ] || (
	: "${POSTGRES_PASSWORD:?a new database needs a password}"
	export PGUSER=${POSTGRES_USER:-postgres} PGPASSWORD=$POSTGRES_PASSWORD PGPORT=${PGPORT:-5432}
	export PGDATABASE=${POSTGRES_DB:-$PGUSER}
	(
		if ! id -un >/dev/null 2>&1; then
			echo "postgres:x:$UID:0::/:" >/tmp/passwd
			wrapper=(/usr/lib/*/libnss_wrapper.so)
			export LD_PRELOAD=${wrapper[0]} NSS_WRAPPER_PASSWD=/tmp/passwd NSS_WRAPPER_GROUP=/etc/group
		fi
		eval "options=($POSTGRES_INITDB_ARGS)"
		initdb --no-sync --username "$PGUSER" --pwfile <(echo "$PGPASSWORD") "${options[@]}"
	)
	echo "host all all all ${POSTGRES_HOST_AUTH_METHOD:-scram-sha-256}" >>"$PGDATA/pg_hba.conf"
	pg_ctl start -o "$(printf '%q ' "${@:2}" -c listen_addresses= -c fsync=off -p "$PGPORT")"
	[ "$PGDATABASE" = postgres ] || psql -d postgres -c "create database \"$PGDATABASE\""
	for script in /docker-entrypoint-initdb.d/*; do
		case $script in
		*.sql) psql -v ON_ERROR_STOP=1 -f "$script" ;;
		*.sh) bash "$script" ;;
		esac
	done
	pg_ctl stop
)
exec "$@"
