"""The MCP server and the framework adapters."""
