"""What an agent does to a plan, and a person to the page."""

from tests.support import populate, write

LINES = "".join(f"value_{number} = {number}\n" for number in range(1, 101))


def edit(guard, path, old, new):
    guard.call("read_file", {"path": path})
    result = guard.call("edit_file", {"path": path, "old": old, "new": new})
    assert result.status == "pending", result.output


def two_files(guard, ws):
    """`a.py` has two hunks, and `b.txt` is new. Three steps."""
    populate(ws, {"a.py": LINES})
    edit(guard, "a.py", "value_10 = 10", "value_10 = 'ten'")
    edit(guard, "a.py", "value_90 = 90", "value_90 = 'ninety'")
    write(guard, "b.txt", "new\n")


def told(guard):
    return "\n".join(guard.call("list_files", {}).notices)


def file(page, name):
    return page.get_by_role("article", name=name, exact=True)


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def confirm(page, name):
    press(page.get_by_role("dialog"), name)


def approve(page):
    press(page, "Approve")
    confirm(page, "Approve and apply")


def reject(page, name):
    """`name` is that of a file's or a hunk's button."""
    press(page, name)
    confirm(page, "Reject")


def send_back(page):
    page.get_by_role("button", name="Send back").click()
    confirm(page, "Send back")
    page.get_by_text("Sent back").wait_for()


def line(within, place):
    return within.locator(f'[data-place="{place}"]')


def saved(page):
    """Waits until the server has all that was typed."""
    page.wait_for_function("() => !Object.keys(localStorage).some((key) => key.startsWith('unsaved'))")
