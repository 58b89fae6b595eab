# shellcheck shell=bash
apt_install make gcc libc6-dev shellcheck
conda_install 'golangci-lint=2.12'
