from tests.support.type_errors import assert_only_marked_errors

CODE = """\
from stoker import App

app = App()

@app.job(timeout=5)
def send(invoice_id: int, queue: str = "email") -> int:
    return invoice_id

async def use() -> None:
    job_id: str = send.using(queue="default", delay=5).dispatch(7, queue="post")
    job_id = await send.using(id=7).dispatch_async(7)
    result: int = send(7)
    send.using(delay=5).dispatch("7")  # arg-type
    send.using(delay=5).dispatch()  # call-arg
    send.using(delay=5).using(id="x").bind(7, chanel="post")  # call-arg
    await send.using(delay=5).dispatch_async("7")  # arg-type
    send.using(dely=5)  # call-arg
    send.using(delay="5")  # arg-type
    app.dispatch_many([send])  # list-item
    app.schedules.put("a", send.bind(7), cron="@daily", tz="Asia/Tokyo", missed="all")
    app.schedules.put("a", send, every=60)  # arg-type
    app.schedules.put("a", send.bind(7), every=60, missed="some")  # arg-type
    names: list[str] = [found.name for found in app.schedules.list()]
    app.schedules.get("a").name  # union-attr
"""


def test_mypy_rejects_wrong_arguments_and_options_and_nothing_else(tmp_path):
    assert_only_marked_errors(CODE, tmp_path)
