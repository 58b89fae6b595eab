# shellcheck shell=bash
# The terminal that rein chat is driven in.
apt_install tmux
