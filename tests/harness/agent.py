"""The official MCP client, for tests that aren't asynchronous."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import httpx2
from anyio.from_thread import BlockingPortal, start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp_types import CallToolResult, TextContent, Tool

from .process import binary
from .server import Server


@dataclass
class Agent:
    portal: BlockingPortal
    client: Client

    def tools(self) -> list[Tool]:
        return self.portal.call(self.client.list_tools).tools

    def attempt(self, tool: str, **arguments: Any) -> CallToolResult:
        """The client checks a result against the tool's output schema."""
        return self.portal.call(partial(self.client.call_tool, tool, arguments))

    def call(self, tool: str, **arguments: Any) -> Any:
        result = self.attempt(tool, **arguments)
        if result.is_error:
            raise AssertionError(f"{tool} failed: {text_of(result)}")
        return result.structured_content

    def refusal(self, sqlstate: str, tool: str, **arguments: Any) -> str:
        result = self.attempt(tool, **arguments)
        if not result.is_error or f"(SQLSTATE {sqlstate})" not in text_of(result):
            raise AssertionError(f"expected {sqlstate} of {tool}, got {text_of(result)}")
        return text_of(result)


def text_of(result: CallToolResult) -> str:
    return "".join(part.text for part in result.content if isinstance(part, TextContent))


def url_of(server: Server) -> str:
    return f"http://127.0.0.1:{server.ports['http']}/mcp"


@contextmanager
def agent(server: Server, key: str = "", transport: str = "http", mode: str = "auto") -> Iterator[Agent]:
    """`mode` is `legacy` for the handshake of the protocol's older versions."""

    @asynccontextmanager
    async def connect() -> AsyncIterator[Client]:
        headers = {"authorization": f"Bearer {key}"} if key else {}
        relay = StdioServerParameters(
            command=str(binary()), args=["mcp", "--url", url_of(server)], env={"ICEPILOT_KEY": key}
        )
        async with (
            httpx2.AsyncClient(headers=headers, timeout=120, trust_env=False) as http,
            Client(
                relay if transport == "stdio" else streamable_http_client(url_of(server), http_client=http), mode=mode
            ) as client,
        ):
            yield client

    with start_blocking_portal() as portal, portal.wrap_async_context_manager(connect()) as client:
        yield Agent(portal, client)
