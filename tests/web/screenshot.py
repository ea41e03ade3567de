"""Makes docs/review.png from a real plan. It needs Playwright: `python -m tests.web.screenshot`."""

import os
import shutil
import tempfile
from pathlib import Path

from agentguard import Guard
from tests.support import repository, run, write
from tests.web.served import served

CART = '''"""A shopping cart and its total."""

from dataclasses import dataclass, field
from decimal import Decimal

from shop.tax import tax_on

CENT = Decimal("0.01")


@dataclass
class Cart:
    country: str
    prices: list[Decimal] = field(default_factory=list)

    def add(self, price: str) -> None:
        self.prices.append(Decimal(price))

    def total(self) -> Decimal:
        net = sum(self.prices, Decimal(0))
        return (net + tax_on(net, self.country)).quantize(CENT)
'''
COUPONS = """from decimal import Decimal

RATES = {"WELCOME": Decimal("0.10"), "LOYAL": Decimal("0.15")}


def discount(net: Decimal, code: str | None) -> Decimal:
    return net * RATES[code] if code else Decimal(0)
"""
TEST = """import unittest

from shop.cart import Cart


class Totals(unittest.TestCase):
    def test_a_coupon_comes_off_before_tax(self):
        cart = Cart("DE")
        cart.add("100")
        self.assertEqual(str(cart.total("WELCOME")), "107.10")
"""
PROJECT = {
    ".gitignore": "__pycache__/\n",
    "shop/__init__.py": "",
    "shop/cart.py": CART,
    "shop/tax.py": "def tax_on(net, country):\n    return net * {'DE': 19, 'FR': 20}[country] / 100\n",
    "tests/__init__.py": "",
    "NOTES.md": "# Shop\n\nPrices are net. Tax is added last.\n",
    "pyproject.toml": '[project]\nname = "shop"\nversion = "1.3.0"\n',
}


def add_coupons(guard):
    def edit(path, old, new):
        guard.call("read_file", {"path": path})
        assert guard.call("edit_file", {"path": path, "old": old, "new": new}).status == "pending"

    write(guard, "tests/test_cart.py", TEST)
    run(guard, "python3 -m compileall -q shop")
    write(guard, "shop/coupons.py", COUPONS)
    edit("shop/cart.py", "from shop.tax", "from shop.coupons import discount\nfrom shop.tax")
    edit("shop/cart.py", "total(self)", "total(self, coupon: str | None = None)")
    edit("shop/cart.py", "Decimal(0))\n", "Decimal(0))\n        net -= discount(net, coupon)\n")
    edit("pyproject.toml", "1.3.0", "1.4.0")
    guard.call("move_file", {"source": "NOTES.md", "destination": "docs/pricing.md"})
    assert run(guard, "python3 -m unittest").data["exit_code"] == 0
    run(guard, "git add -A && git commit -qm 'Take a coupon off before tax'")
    summary = "Carts now take a coupon code. The discount comes off before tax, and a new test covers that."
    guard.call("submit_plan", {"summary": summary})


def main():
    from playwright.sync_api import sync_playwright

    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        os.environ["AGENTGUARD_STATE_DIR"] = f"{folder}/state"
        repository(workspace := Path(folder, "shop"), PROJECT)
        with Guard(workspace, "dev", "coupons") as guard:
            add_coupons(guard)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 1140}, device_scale_factor=1.5)
        with served(workspace, "--no-open") as server:
            page.goto(server.address)
            page.get_by_role("article", name="docs/pricing.md").get_by_label("Viewed").check()
            page.get_by_role("button", name="Comment on line 22").click()
            page.keyboard.type("An unknown code raises KeyError here. Give the customer a clear error.")
            page.locator("#main").evaluate("main => main.scrollTo(0, 0)")
            page.mouse.move(0, 0)
            page.screenshot(path=Path(__file__).parents[2] / "docs/review.png")


if __name__ == "__main__":
    main()
