# shellcheck shell=bash
# The tests of journal/postgres and temporal start servers of their own, on loopback.
apt_install postgresql-15
export PATH="$PATH:/usr/lib/postgresql/15/bin"
conda_install temporalio-cli
