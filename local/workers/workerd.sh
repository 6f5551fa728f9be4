#!/bin/sh
# Runs workerd so that it dies with its parent, even when the parent is killed outright. It has its own session, so a
# signal to the parent's process group, such as Ctrl-C, leaves it running while the parent saves the sandboxes.
exec setsid setpriv --pdeathsig KILL "$SUBSTRATE_WORKERD_PATH" "$@"
