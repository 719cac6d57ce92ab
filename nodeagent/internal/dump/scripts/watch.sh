# Runs its arguments, and ends them when its own input ends. It is for any POSIX shell.
#
# Processes are ended from the leaves up, so that each is reaped by its own parent. An orphan would go to the container's
# first process, and PostgreSQL drops every connection when an unknown child of its own dies of a signal.

# signal_leaves PID SIGNAL
signal_leaves() {
	local stat line parent=
	for stat in /proc/[0-9]*/stat; do
		read -r line <"$stat" || continue
		case ${line##*) } in ?" $1 "*) parent=yes && signal_leaves "${line%% *}" "$2" ;; esac
	done
	[ -n "$parent" ] || kill -s "$2" "$1"
}

exec 3<&0
# `exec` keeps a builtin of the same name from running.
(exec "$@") </dev/null 3<&- &
job=$!
(
	read -r _ <&3
	trap '' TERM
	round=0
	while kill -0 $job && [ $round -lt 40 ]; do
		if [ $round -lt 10 ]; then signal_leaves $job TERM; else signal_leaves $job KILL; fi
		sleep 0.1
		round=$((round + 1))
	done
	# It makes children as fast as they die.
	! kill -0 $job || kill -s KILL $job
) >/dev/null 2>&1 &
watcher=$!
wait $job
code=$?
kill $watcher 2>/dev/null
wait $watcher 2>/dev/null
exit $code
