"""A made-up helpdesk, which stands for a service that you already have. It keeps nothing when it stops."""

from typing import Literal

import uvicorn
from fastapi import FastAPI, HTTPException
from pydantic import BaseModel, Field

PORT = 9002
Status = Literal["open", "closed"]

app = FastAPI(title="Helpdesk", servers=[{"url": f"http://127.0.0.1:{PORT}"}])
tickets: dict[int, dict[str, str | int]] = {
    1: {"id": 1, "subject": "The printer on floor 2 is jammed", "status": "open"},
    2: {"id": 2, "subject": "The VPN drops every hour", "status": "open"},
    3: {"id": 3, "subject": "A new laptop is needed", "status": "closed"},
}


class Closing(BaseModel):
    reason: str = Field(description="Why it is closed.", max_length=200)


@app.get("/tickets", summary="List the tickets")
def list_tickets(status: Status = "open") -> list[dict[str, str | int]]:
    return [ticket for ticket in tickets.values() if ticket["status"] == status]


@app.post("/tickets/{ticket}/close", summary="Close one ticket")
def close_ticket(ticket: int, closing: Closing) -> dict[str, str | int]:
    if ticket not in tickets:
        raise HTTPException(404, "There is no such ticket.")
    tickets[ticket].update(status="closed", reason=closing.reason)
    return tickets[ticket]


@app.delete("/tickets/{ticket}", summary="Delete a ticket for good")
def delete_ticket(ticket: int) -> None:
    tickets.pop(ticket, None)


if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=PORT)
