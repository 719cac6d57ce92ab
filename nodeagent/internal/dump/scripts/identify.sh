has() { command -v "$1" >/dev/null; }
if ! has docker-entrypoint.sh || ! has bash; then
	exit
elif has postgres && [ -n "$PGDATA" ]; then
	echo postgres
elif has mariadbd || has mysqld; then
	echo mysql
fi
