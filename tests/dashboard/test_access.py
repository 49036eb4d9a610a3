import pytest

from stoker import ConfigError
from stoker.dashboard import create
from tests.dashboard.support import ORIGIN, TOKEN, Visitor, fail, failed_ids


def test_the_token_becomes_a_cookie_and_leaves_the_address(web):
    response = web.test_client().get("/", query_string={"token": TOKEN})
    cookie = response.headers["Set-Cookie"]
    assert response.status_code == 303
    assert TOKEN not in response.location + cookie
    assert {"HttpOnly", "SameSite=Strict"} <= set(cookie.split("; "))
    assert f"Path={response.location.rstrip('/')}" in cookie.split("; ")


@pytest.mark.parametrize("token", [None, "", TOKEN[:-1], TOKEN + "x", "é"])
def test_a_wrong_token_gets_no_cookie_and_learns_no_path(web, visitor, token):
    response = web.test_client().get("/", query_string={"token": token})
    assert response.status_code == 403
    assert "Set-Cookie" not in response.headers
    assert visitor.home.strip("/") not in response.text
    assert "Open the address that the command printed" in response.text


def test_every_route_needs_the_cookie(web, visitor):
    urls, stranger = web.url_map.bind("localhost"), web.test_client()
    rules = [rule for rule in web.url_map.iter_rules() if rule.endpoint != "static"]
    assert len(rules) > 20
    for rule in rules:
        path = urls.build(rule.endpoint, dict.fromkeys(rule.arguments, "retry"))
        for method in rule.methods:
            response = stranger.open(path, method=method, headers=ORIGIN)
            assert response.status_code == 403, (method, path)
            assert visitor.home.strip("/") not in response.text


def test_the_cookie_of_another_start_is_refused(jobs, cloudwatch, visitor):
    other = create(jobs.engine, "shop", "another-token-altogether").test_client()
    home = other.get("/?token=another-token-altogether").location
    cookie = visitor.client.get_cookie("stoker", path=visitor.home.rstrip("/"))
    other.set_cookie("stoker", cookie.value, path=home.rstrip("/"))
    assert home != visitor.home
    assert other.get(home).status_code == 403


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("127.0.0.1:4600", 303),
        ("LOCALHOST:9000", 303),
        ("[::1]:4600", 303),
        ("shop.example", 403),
        ("localhost.shop.example:4600", 403),
        ("127.0.0.1.shop.example", 403),
    ],
)
def test_only_loopback_names_are_answered(web, host, status):
    response = web.test_client().get(f"/?token={TOKEN}", headers={"Host": host})
    assert response.status_code == status


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"Origin": "null"},
        {"Origin": "http://shop.example"},
        {"Origin": "http://localhost:3000"},
        ORIGIN | {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_an_action_from_another_site_or_port_does_nothing(jobs, visitor, headers):
    response = visitor.client.post(f"{visitor.home}queues/pause?queue=mail", headers=headers)
    assert response.status_code == 403
    assert not any(queue.paused_until for queue in jobs.engine.admin.queues.status())


def test_another_site_cannot_load_a_page(visitor):
    response = visitor.client.get(visitor.home, headers={"Sec-Fetch-Site": "cross-site"})
    assert response.status_code == 403


def test_no_get_changes_anything(shop, jobs, web, visitor):
    [job_id] = fail(shop, jobs)
    before, urls = dict(jobs.stack.store.records), web.url_map.bind("localhost")
    query = {"id": job_id, "queue": "mail", "name": "often", "confirmed": "", "before": ":"}
    for rule in web.url_map.iter_rules():
        path = urls.build(rule.endpoint, dict.fromkeys(rule.arguments, "forget"))
        visitor.client.get(path, query_string=query)
    assert jobs.stack.store.records == before
    assert failed_ids(jobs) == {job_id}


def test_an_action_never_leads_away_from_the_dashboard(visitor):
    headers = ORIGIN | {"Referer": "http://shop.example/"}
    response = visitor.client.post(f"{visitor.home}up", headers=headers)
    assert response.location == f"http://localhost{visitor.home}"


def test_pages_are_not_stored_and_allow_nothing_inline_or_foreign(web):
    visitor = Visitor(web)
    headers = visitor.client.get(visitor.home).headers
    sources = {
        s for rule in headers["Content-Security-Policy"].split(";") for s in rule.split()[1:]
    }
    assert sources == {"'none'", "'self'"}
    assert headers["Cache-Control"] == "no-store"


def test_a_short_token_is_refused(jobs, cloudwatch):
    with pytest.raises(ConfigError, match="16 characters"):
        create(jobs.engine, "shop", "secret")
