
unset MYSQL_HOST MARIADB_HOST MYSQL_PWD
mysqld=$(first_program mariadbd mysqld) || true
client=$(first_program mariadb mysql) || true

is_mariadb() { [[ $("$mysqld" --version) == *MariaDB* ]]; }

sql() { "$client" --no-defaults "${connection[@]}" --batch --skip-column-names --default-character-set=utf8mb4 "$@"; }

# find_server points the clients at the running server, by its configuration and its flags.
find_server() {
	local process command=() words word previous defaults=() socket=
	for process in /proc/[0-9]*/cmdline; do
		words=()
		while IFS= read -r -d '' word; do words+=("$word"); done 2>/dev/null <"$process" || continue
		case ${words[0]##*/} in mysqld | mariadbd) command=("${words[@]}") && process_id=${process//[!0-9]/} && break ;; esac
	done
	((${#command[@]})) || return
	[[ ${command[1]} != --defaults-* && ${command[1]} != --no-defaults ]] || defaults=("${command[1]}")
	read -r -d '' -a words < <("$mysqld" "${defaults[@]}" --print-defaults 2>/dev/null) || true
	for word in "${words[@]}" "${command[@]}"; do
		[[ $word != --socket=* ]] || socket=${word#*=}
		[ "$previous" != --socket ] || socket=$word
		# So runs the entrypoint's temporary server.
		[ "$word" != --skip-networking ] || [ "$process_id" = 1 ] || return
		previous=$word
	done
	connection=(--protocol=socket --user=root ${socket:+"--socket=$socket"})
}

# log_in sets `said` if it fails.
log_in() {
	local name
	for name in MARIADB_ROOT_PASSWORD MYSQL_ROOT_PASSWORD; do
		MYSQL_PWD=$(variable $name)
		export MYSQL_PWD
		said=$(sql -e 'select 1' 2>&1) && return
	done
	said=ERROR${said#*ERROR}
	return 1
}

own_tables="information_schema.tables where table_schema not in ('mysql', 'sys', 'information_schema', 'performance_schema')"
table="'the table ', table_schema, '.', table_name"
obstacles=(
	"select concat($table, ' uses ', ifnull(engine, 'a missing engine'), ', which a dump cannot read as of one instant')
		from $own_tables and table_type not in ('VIEW', 'TEMPORARY') and ifnull(engine, '') <> 'InnoDB'"
	"select concat($table, ' keeps its history') from $own_tables and table_type = 'SYSTEM VERSIONED'"
	"select concat($table, ' has a directory of its own') from $own_tables and create_options like '%DATA DIRECTORY%'"
	"select concat($table, ' is encrypted') from $own_tables and create_options regexp 'ENCRYPTION=.Y'"
	"select concat('it has the tablespace ', tablespace_name) from information_schema.files where file_type = 'TABLESPACE'
		and (file_name not like './%' or tablespace_name not regexp '/|^mysql\$|^innodb_')"
	"select 'InnoDB has files outside its data directory' from dual
		where ifnull(@@innodb_data_home_dir, '') not in ('', '.', './', @@datadir)
		or ifnull(@@innodb_log_group_home_dir, '') not in ('', '.', './', @@datadir)
		or ifnull(@@innodb_undo_directory, '') not in ('', '.', './', @@datadir)"
)

take() {
	local dumper query obstacle data name files=() options=()
	dumper=$(first_program mariadb-dump mysqldump) || give_way 'its image has no mysqldump'
	find_server || give_way 'the server is not running in it, or is still being set up'
	log_in || give_way "cannot log in as root: $said"
	for query in "${obstacles[@]}"; do
		obstacle=$(sql -e "$query limit 1" 2>/dev/null) || give_way "cannot inspect its tables: $(sql -e "$query" 2>&1)"
		[ -z "$obstacle" ] || give_way "$obstacle"
	done
	obstacle=$(sql -e 'show replica status' 2>/dev/null || sql -e 'show slave status' 2>/dev/null) || true
	[ -z "$obstacle" ] || give_way 'it is a replica'
	data=$(sql --raw -e 'select @@datadir' 2>/dev/null)
	cd -P "$data"
	check_mounts "$PWD" "$@"
	obstacle=$(find . \( -name '*.isl' -o -type l ! -name '*.sock' \) -print 2>/dev/null | head -n 1) || true
	[ -z "$obstacle" ] || give_way "$PWD/${obstacle#./} is a link to outside its data directory"
	# auto.cnf has the ID of a server, and the restored one has another history.
	for name in *.cnf .*.cnf *.pem *_upgrade_info; do
		[ "$name" = auto.cnf ] || [ ! -f "$name" ] || files+=("./$name")
	done
	check_files "${files[@]}"
	is_mariadb || options=(--set-gtid-purged=OFF)

	write_fact preset mysql
	write_files "${files[@]}"
	begin_sql
	"$dumper" --no-defaults "${connection[@]}" --all-databases --single-transaction --routines --events --triggers \
		--flush-privileges --hex-blob --no-tablespaces --default-character-set=utf8mb4 --max-allowed-packet=1G "${options[@]}"
	end_dump
}

# read_command COMMAND... sets `flags` and `data`.
read_command() {
	local key value
	case $1 in mysqld | mariadbd) shift ;; -*) ;; *) set -- ;; esac
	flags=("$@")
	while read -r key value; do
		[ "$key" != datadir ] || [[ $value != /* ]] || data=${value%/}
	done < <("$mysqld" "$@" --verbose --help --log-bin-index="$(mktemp -u)" 2>/dev/null)
	[ -n "$data" ] || fail "$mysqld does not accept its configuration: $("$mysqld" "$@" --verbose --help 2>&1 >/dev/null)"
}

load() {
	local flag installer plain=() quiet
	read_command "$@"
	prepare "$data" mysql "$@"
	[ ! -e "$data/mysql" ] || fail "$data already has a database"
	read_header mysql
	echo 'do 0;' >"$work/init.sql"
	quiet=(--init-file="$work/init.sql" --default-time-zone=SYSTEM --skip-log-bin --loose-skip-log-slave-updates)
	if is_mariadb; then
		quiet+=(--enforce-storage-engine= --loose-wsrep-on=OFF)
		# The installer splits its arguments at spaces.
		for flag in "${flags[@]}"; do [[ $flag == *[[:space:]]* ]] || plain+=("$flag"); done
		installer=$(first_program mariadb-install-db mysql_install_db)
		quietly "$installer" "${plain[@]}" --datadir="$data" --rpm --cross-bootstrap --skip-test-db \
			--auth-root-authentication-method=normal "${quiet[@]}"
	else
		quiet+=(--loose-skip-slave-preserve-commit-order --loose-mysqlx=OFF --loose-super-read-only=OFF)
		quietly "$mysqld" "${flags[@]}" "${quiet[@]}" --initialize-insecure
	fi

	"$mysqld" "${flags[@]}" "${quiet[@]}" --skip-networking --socket="$work/socket" --pid-file="$work/pid" \
		--event-scheduler=OFF --read-only=OFF --autocommit=ON --general-log=OFF --slow-query-log=OFF --max-allowed-packet=1G \
		--innodb-strict-mode=OFF --innodb-flush-log-at-trx-commit=0 --loose-max-statement-time=0 \
		--loose-sql-require-primary-key=OFF >"$work/log" 2>&1 </dev/null &
	server=$!
	connection=(--protocol=socket --user=root --socket="$work/socket")
	await_server sql -e 'select 1'
	# The dump replaces the accounts, so it all goes through one connection. A statement may have a password's hash.
	sql --binary-mode --comments --max-allowed-packet=1G --loose-skip-print-query-on-error >/dev/null
	stop_server TERM
	place_files "$data"
}

has_data() {
	read_command "$@"
	[ -d "$data/mysql" ] || fail "the restored files have no database in $data"
}

serves() {
	local broken
	find_server || not_yet 'the server is not running'
	if ! log_in; then
		# A server that refuses a user has read its accounts.
		[[ $said =~ ERROR\ (1045|1130|1698|1862|3118|4151) ]] && return
		not_yet "$said"
	fi
	broken=$(sql -e "select concat($table, ' cannot be opened: ', table_comment)
		from $own_tables and table_type = 'BASE TABLE' and engine is null limit 1" 2>/dev/null) || not_yet 'a query has failed'
	[ -z "$broken" ] || fail "$broken"
}
