# shellcheck shell=bash
# The MCP reference servers, and the conformance suite, which needs Node 22.
# Those that listen on every interface are run in a network namespace.
apt_install iproute2 procps util-linux
conda_install 'nodejs=22'
npm install --prefix "$TOOLS/mcp" --ignore-scripts --no-audit --no-fund \
	@modelcontextprotocol/server-everything@2026.8.31 \
	@modelcontextprotocol/server-filesystem@2026.8.31 \
	@modelcontextprotocol/conformance@0.1.16
export PATH="$PATH:$TOOLS/mcp/node_modules/.bin"
