# shellcheck shell=bash
# The console is linted, type-checked and driven in Chromium, and AG-UI is tried with its own client.
apt_install chromium fonts-inter fonts-dejavu-core
conda_install nodejs=22
npm install --silent --prefix "$TOOLS/server" @ag-ui/client@1.0.0 typescript@7.1.2 @types/node@22.20.8 oxlint@1.100.0
export SERVER_NODE_MODULES="$TOOLS/server/node_modules"
