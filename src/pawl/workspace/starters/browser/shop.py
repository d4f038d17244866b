"""A shop's back office with no API, for the agent to work in. Run `python3 shop.py`. It forgets all when it stops."""

import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

PORT = int(os.environ.get("SHOP_PORT", "8090"))
ORDERS = {
    "1001": {"customer": "mei@example.com", "item": "Teapot", "total": "48.00", "status": "Paid"},
    "1002": {"customer": "omar@example.com", "item": "Kettle", "total": "95.00", "status": "Paid"},
    "1003": {"customer": "ines@example.com", "item": "Six cups", "total": "36.00", "status": "Paid"},
}
REASONS = ("Damaged", "Late", "Not wanted")

PAGE = """<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title>
<style>body {{ font: 18px sans-serif; margin: 40px }} td, th {{ padding: 8px 32px 8px 0; text-align: left }}
select, button {{ font: inherit; margin: 0 16px }}</style><h1>{title}</h1>{body}"""


def orders_page() -> str:
    rows = "".join(
        f'<tr><td><a href="/orders/{number}">Order {number}</a><td>{order["item"]}<td>{order["status"]}'
        for number, order in ORDERS.items()
    )
    return PAGE.format(title="Orders", body=f"<table>{rows}</table>")


def order_page(number: str) -> str:
    order = ORDERS[number]
    body = "".join(f"<p>{name.title()}: {value}" for name, value in order.items())
    if order["status"] == "Paid":
        options = "".join(f"<option>{reason}" for reason in REASONS)
        body += f"""<form method="post" action="/orders/{number}/refund">
            <select name="reason" aria-label="Reason">{options}</select>
            <button>Refund {order["total"]}</button></form>"""
    return PAGE.format(title=f"Order {number}", body=f'{body}<p><a href="/">All orders</a>')


class Shop(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        number = self.path.removeprefix("/orders/")
        if self.path != "/" and number not in ORDERS:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write((order_page(number) if number in ORDERS else orders_page()).encode())

    def do_POST(self) -> None:
        number = self.path.removeprefix("/orders/").removesuffix("/refund")
        [reason, *_] = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode()).get("reason", [""])
        if number not in ORDERS or reason not in REASONS:
            self.send_error(400)
            return
        ORDERS[number]["status"] = f"Refunded ({reason})"
        self.send_response(303)
        self.send_header("Location", f"/orders/{number}")
        self.end_headers()


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", PORT), Shop)
    print(f"The shop is at http://127.0.0.1:{server.server_port}/", flush=True)
    server.serve_forever()
