
unset PGHOSTADDR PGSERVICE PGDATABASE PGOPTIONS PGCLIENTENCODING PGTARGETSESSIONATTRS

sql() { psql --no-psqlrc --no-password --quiet --no-align --tuples-only -v ON_ERROR_STOP=1 -v VERBOSITY=terse "$@"; }

# find_server points the clients at the running server, by its own account of where it listens.
find_server() {
	local lines
	[ -r "$PGDATA/postmaster.pid" ] && mapfile -t lines <"$PGDATA/postmaster.pid" || return
	# The entrypoint's temporary server listens on no address.
	[ -n "${lines[5]}" ] || [ "${lines[0]}" = 1 ] || return
	PGUSER=$(variable POSTGRES_USER) PGPASSWORD=$(variable POSTGRES_PASSWORD)
	export PGPORT=${lines[3]} PGHOST=${lines[4]:-127.0.0.1} PGUSER=${PGUSER:-postgres} PGPASSWORD PGAPPNAME=tug-backup
}

# log_in sets `said` if it fails.
log_in() {
	for PGDATABASE in postgres template1; do
		export PGDATABASE
		said=$(sql -c '' 2>&1) && return
	done
	return 1
}

# Sets `databases`. A database with a connection limit of -2 has been dropped in part.
list_databases() {
	local name
	databases=()
	while IFS= read -r -d '' name; do databases+=("$name"); done < <(
		sql --record-separator-zero -c 'select datname from pg_database where datallowconn and datconnlimit <> -2 order by 1'
	)
	((${#databases[@]})) || fail 'cannot list the databases'
}

obstacles="
	select 'the user ' || current_user || ' is not a superuser' where current_setting('is_superuser') = 'off'
	union all select 'it is a standby' where pg_is_in_recovery()
	union all select 'it has the tablespace ' || spcname from pg_tablespace where spcname not in ('pg_default', 'pg_global')
	union all select 'the database ' || datname || ' allows no connections' from pg_database
		where not datallowconn and datname <> 'template0' and datconnlimit <> -2
	union all select 'its first user, ' || rolname || ', cannot log in' from pg_roles
		where oid = 10 and not (rolcanlogin and rolsuper)
	union all select 'it has settings for all roles' from pg_db_role_setting where setdatabase = 0 and setrole = 0
	union all select 'it has prepared transactions' from pg_prepared_xacts
	limit 1"

take() {
	local obstacle name files=() globals create roles home
	first_program pg_dumpall >/dev/null || give_way 'its image has no pg_dumpall'
	find_server || give_way 'PostgreSQL is not running in it, or is still being set up'
	log_in || give_way "cannot log in as $PGUSER: $said"
	obstacle=$(sql -c "$obstacles" 2>&1) && [ -z "$obstacle" ] || give_way "$obstacle"
	cd -P "$PGDATA"
	check_mounts "$PWD" "$@"
	for name in * .[!.]*; do
		[ ! -L "$name" ] || give_way "$PWD/$name is a link to outside its data directory"
		case $name in
		*.conf) files+=("./$name") ;;
		base | global | pg_* | log | lost+found | PG_VERSION | postmaster.* | current_logfiles | core | core.*) ;;
		backup_label* | backup_manifest | tablespace_map* | .s.PGSQL.*) ;;
		*) files+=("./$name") ;;
		esac
	done
	check_files "${files[@]}"
	list_databases
	name=$(sql -c 'select rolname from pg_roles where oid = 10')
	create=$'\n'"CREATE ROLE $(sql -c 'select quote_ident(rolname) from pg_roles where oid = 10');"
	home=$PGDATABASE roles=$(sql -c 'select array_agg(oid) from pg_roles')
	globals=$(pg_dumpall --no-password --globals-only --database "$PGDATABASE")

	write_fact preset postgres
	write_fact superuser "$name"
	write_fact checksums "$(sql -c 'show data_checksums')"
	write_files "${files[@]}"
	begin_sql
	echo '\set home :DBNAME'
	# initdb makes that role.
	printf '%s\n' "${globals/"$create"/}"
	# Unlike pg_dumpall, this keeps the locale, the grants and the settings of postgres and template1.
	for PGDATABASE in "${databases[@]}"; do
		echo '\connect :"home"'
		pg_dump --no-password --create
	done
	name=$(sql -d "$home" -c "select rolname from pg_roles
		where oid <> all('$roles') and oid in (select refobjid from pg_shdepend) limit 1")
	[ -z "$name" ] || fail "the role $name was made meanwhile, so the dump might not load"
	end_dump
}

# initdb needs a name for its user.
name_user() {
	local library
	! id -un >/dev/null 2>&1 || return 0
	echo "postgres:x:$UID:$(id -g)::/:/bin/false" >"$work/passwd"
	echo "postgres:x:$(id -g):" >"$work/group"
	for library in /usr/lib/libnss_wrapper.so /usr/lib/*/libnss_wrapper.so; do
		[ ! -e "$library" ] || export LD_PRELOAD=$library NSS_WRAPPER_PASSWD=$work/passwd NSS_WRAPPER_GROUP=$work/group
	done
}

load() {
	local options libc=
	# Only root may be able to read the file.
	POSTGRES_INITDB_ARGS=$(variable POSTGRES_INITDB_ARGS)
	export POSTGRES_INITDB_ARGS
	unset POSTGRES_INITDB_ARGS_FILE
	prepare "$PGDATA" postgres "$@"
	case $1 in postgres) shift ;; -*) ;; *) set -- ;; esac
	read_header postgres
	eval "options=($POSTGRES_INITDB_ARGS)"
	[ "${facts[checksums]}" = off ] || options+=(--data-checksums)
	(name_user && quietly initdb "${options[@]}" --username "${facts[superuser]}" --auth trust --no-sync)
	place_files "$PGDATA"

	echo 'local all all trust' >"$work/hba"
	# With no workers, no extension runs jobs on half of the data.
	postgres "$@" -c listen_addresses= -c port=5432 -c unix_socket_directories="$work" -c hba_file="$work/hba" -c ssl=off \
		-c fsync=off -c archive_mode=off -c synchronous_standby_names= -c max_worker_processes=0 -c logging_collector=off \
		-c log_statement=none -c log_min_duration_statement=-1 -c log_min_error_statement=panic >"$work/log" 2>&1 </dev/null &
	server=$!
	export PGHOST=$work PGPORT=5432 PGUSER=${facts[superuser]}
	export PGOPTIONS='-c default_transaction_read_only=off -c statement_timeout=0 -c client_min_messages=error'
	await_server sql -d postgres -c ''
	(($(sql -d postgres -c 'show server_version_num') < 150000)) || libc='locale_provider libc'
	# In this encoding, the names of databases and roles keep their bytes.
	sql -d postgres -c "create database \"tug restore\" template template0 encoding SQL_ASCII lc_collate 'C' lc_ctype 'C' $libc"
	sql -d 'tug restore' -c 'alter database template1 is_template false' -c 'drop database template1' -c 'drop database postgres'
	sql -d 'tug restore' --file - >/dev/null
	PGDATABASE='tug restore' list_databases
	for PGDATABASE in "${databases[@]}"; do
		[ "$PGDATABASE" = 'tug restore' ] || (export PGDATABASE && sql -c analyze -c 'drop database if exists "tug restore"')
	done
	stop_server INT
	(name_user && quietly initdb --sync-only)
}

has_data() { [ -s "$PGDATA/PG_VERSION" ] || fail "the restored files have no database in $PGDATA"; }

serves() {
	find_server && pg_isready --quiet --dbname template1 || not_yet 'PostgreSQL does not accept connections'
	if ! log_in; then
		# A server that refuses a user has read its roles.
		[[ ! $said =~ authentication|password|pg_hba|role ]] || return 0
		pg_isready --quiet --dbname template1 || not_yet "$said"
		fail "$said"
	fi
	list_databases
	for PGDATABASE in "${databases[@]}"; do
		said=$(sql -c 'select count(*) from pg_class' 2>&1) || [[ $said =~ pg_hba|permission ]] || fail "$said"
	done
}
