package cli

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/rein/rein"
	"github.com/rein/rein/internal/screen"
	"github.com/rein/rein/mcp"
)

// mcpConfig gives the agent the tools of MCP servers.
type mcpConfig struct {
	files, only []string
}

func (m *mcpConfig) flags(set *pflag.FlagSet) {
	set.StringArrayVar(&m.files, "mcp", nil, "use the tools of the MCP servers in the JSON `FILE` (repeatable)")
	set.StringArrayVar(&m.only, "mcp-server", nil, "use only the MCP server of this `NAME` (repeatable)")
	mark(set, isPath, "mcp")
}

func (m *mcpConfig) apply(_ context.Context, _ *app, agent *rein.Agent) error {
	if len(m.only) > 0 && len(m.files) != 1 {
		return errors.New("--mcp-server picks from a file: give --mcp FILE once")
	}
	all := mcp.Toolset{Servers: map[string]mcp.Server{}}
	for _, file := range m.files {
		loaded, err := mcp.Load(file, m.only...)
		if err != nil {
			return fmt.Errorf("--mcp: %w", err)
		}
		for name, server := range loaded.Servers {
			if _, taken := all.Servers[name]; taken {
				return fmt.Errorf("--mcp: %s has a second server named %q: rename one", file, name)
			}
			all.Servers[name] = server
		}
	}
	if len(all.Servers) > 0 {
		agent.Tools = append(agent.Tools, all)
	}
	return nil
}

func (a *app) mcpCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "mcp [flags]", Short: "Serve the agent to an MCP client on stdio, as the tool run", Args: arguments(0, 0)}
	c := newConfig(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx := cmd.Context()
		store, err := a.store(ctx)
		if err != nil {
			return err
		}
		agent, err := c.agent(ctx, a)
		if err != nil {
			return err
		}
		if isTerminal(os.Stdin) {
			a.tell.Print(screen.Dim, "Waiting for an MCP client on stdin. This command is meant for a client's config file.")
		}
		return mcp.Serve(ctx, agent, &mcp.ServeOptions{
			ResumeCommand: "rein resume",
			Options: func(task string) rein.Options {
				return rein.Options{Store: store, Files: c.files.inputs, OutputDir: c.files.output, Labels: c.labels(task)}
			},
		})
	}
	return cmd
}
