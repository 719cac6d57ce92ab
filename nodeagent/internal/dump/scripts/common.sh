# What the presets share. It needs bash, and only such utilities as BusyBox has.
#
# A dump is plain SQL. It begins with comments, which hold facts and the files that SQL cannot make, and ends with one.
set -eo pipefail
shopt -s nullglob

fail() { echo "$*" >&2 && exit 1; }
give_way() { echo "$*" >&2 && exit 75; }
not_yet() { echo "$*" >&2 && exit 76; }

# variable NAME prints a variable that may be given as NAME_FILE.
variable() {
	local file=$1_FILE
	if [ -z "${!1}" ] && [ -n "${!file}" ]; then cat -- "${!file}"; else printf %s "${!1}"; fi
}

# first_program NAME... prints the first that is installed.
first_program() {
	local name
	for name; do
		if command -v "$name" >/dev/null; then echo "$name" && return; fi
	done
	return 1
}

# is_marked DIRECTORY MOUNT... succeeds if the innermost mount around the directory is marked "+".
is_marked() {
	local mount target holder=-
	for mount in "${@:2}"; do
		target=$(readlink -f -- "${mount:1}") || continue
		if [[ $1/ == "$target"/* ]] && ((${#target} >= ${#holder})); then holder=${mount:0:1}$target; fi
	done
	[[ $holder == +* ]]
}

# check_mounts DIRECTORY MOUNT... gives way unless a dump of the data directory can stand for the marked mounts.
check_mounts() {
	local mount target other stray skip
	for mount in "${@:2}"; do
		target=$(readlink -f -- "${mount:1}") || continue
		[[ $target != "$1"/* ]] || give_way "$target is mounted inside its data directory"
		[[ $mount == +* ]] || continue
		is_marked "$@" || give_way "its data directory, $1, is not the data that is backed up, or is only a part of it"
		skip=(-path "$1")
		for other in "${@:2}"; do
			[[ ${other:1} != "$target"/* ]] || skip+=(-o -path "${other:1}")
		done
		# The data directory's parent is the database user's home, where programs leave hidden files.
		stray=$(find "$target" \( "${skip[@]}" -o -path "$target/.*" \) -prune -o -type f -print | head -n 1) || true
		[ -z "$stray" ] || give_way "$stray is outside its data directory"
	done
}

# check_files PATH... gives way unless write_files can carry them.
check_files() {
	local odd
	(($#)) || return 0
	odd=$(find "$@" \( ! -type f ! -type d -o -type f -size +1024k \) -print 2>&1 | head -n 1) || true
	[ -z "$odd" ] || give_way "its data directory has a link or a large file that is not the database's: $odd"
}

write_fact() { echo "-- tug: $1 $(printf %s "$2" | base64 -w 0)"; }

# write_files PATH... takes paths in the working directory.
write_files() {
	local name content
	(($#)) || return 0
	find "$@" -type f -print0 | while IFS= read -r -d '' name; do
		content=$(base64 -w 0 <"$name")
		echo "-- tug: file $(printf %s "$name" | base64 -w 0) $(stat -c %a "$name") $content"
	done
}

begin_sql() { echo '-- tug: begin'; }
end_dump() { printf '\n-- tug: end of dump\n'; }

# read_header PRESET sets `facts`, puts the files in $work/files, and leaves the SQL unread.
read_header() {
	local dashes tug key value mode content
	declare -gA facts=()
	mkdir "$work/files"
	while read -r dashes tug key value mode content && [ "$dashes $tug" = '-- tug:' ]; do
		value=$(printf %s "$value" | base64 -d)
		case $key in
		begin) [ "${facts[preset]}" = "$1" ] && return || break ;;
		file)
			mkdir -p "$work/files/${value%/*}"
			printf %s "$content" | base64 -d >"$work/files/$value"
			chmod "$mode" "$work/files/$value"
			;;
		*) facts[$key]=$value ;;
		esac
	done
	fail "this is not a dump of the preset $1"
}

# place_files DIRECTORY
place_files() {
	local name
	(cd "$work/files" && find . -type f -print0) | while IFS= read -r -d '' name; do
		mkdir -p "$1/${name%/*}"
		rm -f "$1/$name"
		cat "$work/files/$name" >"$1/$name"
		chmod "$(stat -c %a "$work/files/$name")" "$1/$name"
	done
}

load_into() {
	marked=()
	while [ "$1" != -- ]; do marked+=("$1") && shift; done
	load "${@:2}"
}

# prepare DIRECTORY USER COMMAND... makes the data directory and, as the entrypoints do, gives it to the user and starts
# over as that user.
prepare() {
	local switch
	mkdir -p "$1"
	((${#marked[@]} == 0)) || is_marked "$(readlink -f -- "$1")" "${marked[@]}" ||
		fail "the data directory, $1, is not in the data that is restored; deploy the mounts that the backup was taken with"
	if ((UID == 0)); then
		chown -R "$2:$(id -g "$2")" "$1"
		switch=$(first_program gosu su-exec) || fail "the image has no gosu; give the service a \`user\`"
		exec "$switch" "$2" bash -c "$BASH_EXECUTION_STRING" tug load "${@:3}"
	fi
	work=$(mktemp -d)
}

# quietly COMMAND... shows a command's output only if it fails.
quietly() { "$@" >"$work/output" 2>&1 </dev/null || fail "$(<"$work/output")"; }

# await_server COMMAND... repeats a command until it succeeds, for as long as the process $server lives.
await_server() {
	until "$@" >/dev/null 2>&1 </dev/null; do
		kill -0 "$server" 2>/dev/null || fail "the server does not start: $(<"$work/log")"
		sleep 0.1
	done
}

# stop_server SIGNAL
stop_server() {
	kill -s "$1" "$server"
	wait "$server" || fail "the server did not shut down cleanly: $(<"$work/log")"
}
