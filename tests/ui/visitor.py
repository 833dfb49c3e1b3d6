"""A person at the web UI, who finds things by their labels."""

from contextlib import contextmanager

from playwright.sync_api import expect


class Visitor:
    def __init__(self, page, url):
        self.page = page
        self._errors = []
        self._tolerated = None
        page.on("console", self._on_console)
        page.on("pageerror", lambda error: self._errors.append(error.stack))
        page.on("dialog", self._on_alert)
        page.goto(url)

    def log_in(self, user="guest", password="guest"):
        self.page.get_by_label("Username").fill(user)
        self.page.get_by_label("Password").fill(password)
        self.page.keyboard.press("Enter")
        return self

    def open(self, section, item=None):
        self.page.get_by_role("navigation").get_by_role("link", name=section).click()
        expect(self.heading).to_have_text(section)
        if item is not None:
            self.page.get_by_role("searchbox").fill(item)
            self.page.get_by_role("link", name=item, exact=True).click()
            expect(self.heading).to_have_text(item)

    def press(self, label, within=None):
        (within or self.page).get_by_role("button", name=label, exact=True).click()

    def answer(self, verb, values=None):
        """Fill in the open dialog and submit it."""
        for label, value in (values or {}).items():
            field = self.dialog.get_by_label(label, exact=True)
            if field.evaluate("field => field.tagName") == "SELECT":
                field.select_option(label=value)
            else:
                field.fill(value)
        self.press(verb, self.dialog)

    def do(self, action, verb, values=None, within=None):
        """Press a button, and see its dialog through."""
        self.press(action, within)
        self.answer(verb, values)
        expect(self.dialog).to_have_count(0)

    def card(self, title):
        return self.page.get_by_role("region", name=title, exact=True)

    def row(self, text):
        return self.page.locator("tbody tr").filter(has_text=text)

    @property
    def heading(self):
        return self.page.get_by_role("heading", level=1)

    @property
    def dialog(self):
        return self.page.get_by_role("dialog")

    def take_errors(self):
        errors, self._errors = self._errors, []
        return errors

    @contextmanager
    def expecting_failure(self, text):
        """Chromium itself logs each request that fails. Here those that say `text` are meant to."""
        self._tolerated = text
        yield
        self._tolerated = None

    @contextmanager
    def deleting_its_subject(self, section):
        """The page may poll for what it shows once more, before it gives way to `section`."""
        with self.expecting_failure("404"):
            yield
            expect(self.heading).to_have_text(section)

    def _on_console(self, message):
        if message.type == "error" and not (self._tolerated and self._tolerated in message.text):
            self._errors.append(f"{message.text} ({message.location['url']})")

    def _on_alert(self, alert):
        self._errors.append(f"a script opened an alert: {alert.message}")
        alert.dismiss()
