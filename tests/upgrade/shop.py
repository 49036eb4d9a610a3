"""One app that any version of Stoker can run, and a way to stop its work in every state."""

from contextlib import suppress
from types import SimpleNamespace

DAY = 86_400
BIG = "x" * 1_100_000
"""Too large for a message."""
WIDE = "y" * 40_000
"""Too large for a row."""


def define(stoker):
    """The app, built with one version's package. `shop.ran` lists what has succeeded."""
    app = stoker.App(queues=["default", "mail", "orders.fifo"])
    shop = SimpleNamespace(app=app, ran=[], is_broken=False)

    def work(name: str, filler: str = "", on_broken: str = "") -> None:
        if shop.is_broken and on_broken:
            errors = {"fail": stoker.Fail, "retry": ConnectionError, "die": KeyboardInterrupt}
            raise errors[on_broken]
        shop.ran.append(name + (f"+{len(filler)}" if filler else ""))

    def job(name, **options):
        setattr(shop, name, app.job(work, name=name, **options))

    job("plain")
    job("patient", retry=stoker.Retry(tries=3, backoff=3_600))
    job("once", unique="report")
    job("last", debounce=stoker.Debounce("index", wait=600))
    job("locked", middleware=[stoker.without_overlapping("ledger")])
    job("slow", middleware=[stoker.rate_limit("api", 1, per=600)])
    job("hooked")
    shop.hooked.on_failure(lambda failure, name, filler, on_broken: shop.ran.append(f"hook:{name}"))
    app.schedule("daily", shop.plain.bind("slot"), cron="0 12 1 1 *")
    return shop


def stop_in_every_state(shop, jobs):
    """Drive a harness until work is stopped everywhere that it can be."""
    app, plain, shop.is_broken = shop.app, shop.plain, True

    def drain():
        while True:
            with suppress(KeyboardInterrupt):  # A worker dies, and leaves its lease.
                return jobs.drain()

    jobs.tick()
    plain.using(id="done").dispatch("done")
    plain.using(id="failed").dispatch("failed", on_broken="fail")
    plain.using(id="failed-big").dispatch("failed", BIG, "fail")
    plain.using(id="failed-wide").dispatch("failed", WIDE, "fail")
    plain.using(id="cancelled", delay=DAY).dispatch("cancelled")
    app.cancel("cancelled")
    plain.using(delay=60).dispatch("delayed")
    plain.using(delay=3 * DAY).dispatch("parked")
    plain.using(delay=3 * DAY).dispatch("parked", BIG)
    plain.dispatch("crashed", on_broken="die")
    plain.dispatch("backing off", on_broken="retry")
    shop.patient.dispatch("parked for a retry", on_broken="retry")
    shop.once.using(id="holder", delay=DAY).dispatch("unique")
    shop.last.dispatch("superseded")
    shop.last.dispatch("debounced")
    shop.locked.dispatch("lock holder", on_broken="die")
    app.dispatch_many(shop.locked.bind(f"locked out {n}") for n in range(3))
    app.dispatch_many(shop.slow.bind(f"rate {n}") for n in range(5))
    ordered = plain.using(queue="orders.fifo", group="7")
    ordered.dispatch("order 1", on_broken="retry")
    ordered.dispatch("order 2")
    queue_admin(jobs).pause("mail")
    plain.using(queue="mail").dispatch("paused")

    later = plain.using(delay=DAY)
    inner = app.batch([plain.bind("link 3a"), plain.bind("link 3b")])
    app.chain(plain.bind("link 1"), later.bind("link 2"), inner, plain.bind("link 4")).dispatch()
    members = [(later if n >= 118 else plain).bind(f"member {n}") for n in range(120)]
    app.batch(members, then=plain.bind("then"), finally_=plain.bind("finally")).dispatch()
    mended = [plain.bind("good member"), plain.bind("bad member", on_broken="fail")]
    app.batch(mended, then=plain.bind("then, after a retry"), allow_failures=True).dispatch()
    drain()

    dead = shop.hooked.using(id="dead").dispatch("dead letter")
    [letter] = (m for m in _messages(jobs, "default") if f'"id":"{dead}"' in m.entry.body)
    jobs.stack.queues.dead_letter("default", letter)
    jobs.commit(plain.bind("transaction item").transaction_item())
    plain.dispatch("queued")
    plain.dispatch("queued", BIG)


def queue_admin(jobs):
    """What pauses and resumes queues, in either version's harness."""
    return getattr(jobs.engine, "admin", jobs.engine).queues


def _messages(jobs, queue):
    return jobs.stack.queues.queues[queue].messages.values()
