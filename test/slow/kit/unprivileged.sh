#!/bin/sh
# Usage: unshare --mount [--map-root-user] unprivileged.sh WHITEOUT_DIRECTORY USER_ID COMMAND [ARGUMENT]...
# Runs COMMAND as USER_ID, with the programs named in HIDDEN_PROGRAMS absent from /usr/bin. The read-only overlay that
# hides them exists only in this mount namespace.
set -eu
whiteout_directory=$1 user_id=$2
shift 2
for program in $HIDDEN_PROGRAMS; do mknod "$whiteout_directory/$program" c 0 0; done
mount --no-mtab -t overlay -o "ro,lowerdir=$whiteout_directory:/usr/bin" overlay /usr/bin
# With --map-root-user there is no second uid to switch to, so a nested namespace maps the only one to USER_ID.
if [ "$(cat /proc/self/setgroups)" = deny ]; then exec unshare --map-user="$user_id" --map-group="$user_id" "$@"; fi
exec setpriv --reuid="$user_id" --regid="$user_id" --clear-groups "$@"
