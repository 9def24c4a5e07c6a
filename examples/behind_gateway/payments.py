"""An existing MCP server. It knows nothing of Surecall, and pays whatever it is asked to."""

from pathlib import Path

from mcp.server import MCPServer

server = MCPServer("payments")
books = Path("payments.txt")


@server.tool()
def list_refunds() -> str:
    """List the refunds that have been paid."""
    return books.read_text() if books.exists() else "There are none."


@server.tool()
def refund(order_id: str, amount: float, currency: str = "EUR") -> str:
    """Refund an order."""
    with books.open("a") as file:
        print(order_id, f"{amount:g}", currency, file=file)
    return f"Refunded {amount:g} {currency} on {order_id}."


if __name__ == "__main__":
    server.run()
