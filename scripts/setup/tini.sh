#!/bin/sh
# Installed as `tini` in front of conda-forge's build, which has no subreaper support: it rejects `-s` and ignores
# TINI_SUBREAPER. The supervisor needs a subreaper to find the processes of a job. The attribute survives execve(2),
# so Perl calls prctl(PR_SET_CHILD_SUBREAPER, 1) and then executes tini.
set -eu
bin_directory=${0%/*}/../conda/tini/bin
[ "$1" = -s ] || exec "$bin_directory/tini" "$@"
shift
case $(uname -m) in
  x86_64) prctl_syscall=157 ;;
  *) prctl_syscall=167 ;; # The generic table, which arm64 uses.
esac
exec "$bin_directory/perl" -e "syscall($prctl_syscall, 36, 1) == 0 or die qq(prctl: \$!); exec @ARGV" \
  "$bin_directory/tini" "$@"
