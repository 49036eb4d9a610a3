"""An app to look at, and a visitor who reads pages and sends their forms as a browser does."""

from html.parser import HTMLParser
from types import SimpleNamespace

from stoker import App, Retry
from stoker.admin.jobs import Filter
from stoker.backends.aws import Stack

TOKEN = "a-token-of-some-length"
ORIGIN = {"Origin": "http://localhost"}
HOSTILE = "\"'><script>document.title='taken'</script><img src=x onerror=alert(1)>\u202e\x1b[2J"
ODD_IDS = ["a/b", "..", " padded ", "né 漢 🙂", "a%2Fb+c&d=e#f?", "two\nlines\r\0", "漢" * 1024]


def make_shop():
    app = App(queues=["default", "mail"], retry=Retry(tries=2, backoff=10))
    shop = SimpleNamespace(app=app, broken=True, ran=[])

    @app.job
    def ping(number: int = 0) -> None:
        shop.ran.append(number)

    @app.job(queue="mail", retry=Retry(tries=1))
    def mail(text: str = "") -> None:
        if shop.broken:
            raise ConnectionError(f"no route for {text[:200]}")
        shop.ran.append(text)

    @app.job
    def flaky() -> None:
        raise ValueError("out of paper")

    app.schedule("often", ping.bind(), every=60, missed="skip")
    shop.ping, shop.mail, shop.flaky = ping, mail, flaky
    return shop


def fail(shop, jobs, count=1):
    """Put jobs in the failed store, a second apart. Returns their ids, oldest first."""
    ids = []
    for number in range(count):
        ids.append(shop.mail.dispatch(str(number)))
        jobs.advance(1)
    return ids


def failed_ids(jobs):
    return {row.id for row in jobs.engine.admin.jobs.each(Filter(state="failed"))}


class QuietCloudWatch(Stack):
    """A stack whose CloudWatch has no data, and notes what it is asked."""

    def __init__(self):
        super().__init__("shop")
        self.requests = []

    def client(self, service):
        return SimpleNamespace(get_paginator=lambda name: self)

    def paginate(self, **request):
        self.requests.append(request)
        return [{"MetricDataResults": []}]


class Screen(HTMLParser):
    def __init__(self, response):
        super().__init__()
        self.status, self.html, self.url = response.status_code, response.text, response.request.url
        self.tags, self.links, self.buttons, self.ticks = [], {}, {}, []
        self._words, self._form, self._open = [], None, None
        self.feed(self.html)
        self.text = " ".join(" ".join(self._words).split())

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        attrs = dict(attrs)
        if tag == "form":
            self._form = (attrs.get("action"), [])
        elif tag == "input" and attrs.get("type") == "hidden":
            self._form[1].append((attrs["name"], attrs.get("value", "")))
        elif tag == "input" and attrs.get("form") == "selected":
            self.ticks.append(attrs["value"])
        elif tag in ("a", "button"):
            self._open = (tag, attrs, len(self._words))

    def handle_data(self, data):
        self._words.append(data)

    def handle_endtag(self, tag):
        if self._open and self._open[0] == tag:
            _, attrs, first = self._open
            label = attrs.get("aria-label") or "".join(self._words[first:]).strip()
            if tag == "a":
                self.links.setdefault(label, attrs["href"])
            elif self._form:
                action, fields = self._form
                own = [(attrs["name"], "")] if "name" in attrs else []
                self.buttons.setdefault(label, (attrs.get("formaction", action), fields + own))
            self._open = None


class Visitor:
    def __init__(self, web):
        self.client = web.test_client()
        self.home = self.client.get("/", query_string={"token": TOKEN}).location

    def open(self, path="", **query):
        return self._show(
            self.client.get(self.home + path, query_string=query, follow_redirects=True)
        )

    def follow(self, label):
        return self._show(self.client.get(self.screen.links[label], follow_redirects=True))

    def press(self, label, *fields):
        action, own = self.screen.buttons[label]
        form = {}
        for name, value in (*own, *fields):
            form.setdefault(name, []).append(value)
        headers = ORIGIN | {"Referer": self.screen.url}
        return self._show(
            self.client.post(action, data=form, headers=headers, follow_redirects=True)
        )

    def _show(self, response):
        self.screen = Screen(response)
        return self.screen
