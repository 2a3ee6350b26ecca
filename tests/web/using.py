"""What a person does in the console."""

from playwright.async_api import expect


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


async def visit(page, place):
    await page.evaluate("place => location.hash = place", place)


async def say(page, text):
    await page.get_by_label("Message").fill(text)
    await page.keyboard.press("Enter")


async def show(page, session):
    await page.locator(f'.row[href="#/s/{session.id}"]').click()
    await expect(page.get_by_label("Conversation")).to_be_visible()
