import pytest

from stoker.admin.jobs import Filter
from tests.dashboard.support import ODD_IDS, ORIGIN, fail, failed_ids
from tests.support.meddling import counting, outage


def tick(*values):
    return [("id", value) for value in values]


def test_a_job_is_retried_from_its_page(shop, jobs, visitor):
    [job_id] = fail(shop, jobs)
    shop.broken = False
    visitor.open("job", id=job_id)
    assert "Retried 1 job. mail waiting" in visitor.press("Retry").text
    jobs.drain()
    assert shop.ran == ["0"]


def test_a_second_click_retries_nothing_and_says_why(shop, jobs, visitor):
    [job_id] = fail(shop, jobs)
    page = visitor.open("job", id=job_id)
    visitor.press("Retry")
    visitor.screen = page
    assert "not in the failed store: its state is waiting" in visitor.press("Retry").text
    assert jobs.job(job_id).generation == 1


def test_only_the_selected_jobs_are_retried(shop, jobs, visitor):
    ids = fail(shop, jobs, 4)
    visitor.open("failed")
    assert "Retried 2 jobs" in visitor.press("Retry selected", *tick(*ids[:2])).text
    assert failed_ids(jobs) == set(ids[2:])


def test_forgetting_waits_for_a_confirmation(shop, jobs, visitor):
    for job_id in (*ODD_IDS, "kept"):
        shop.mail.using(id=job_id).dispatch()
        jobs.advance(1)
    ticks = visitor.open("failed").ticks[1:]
    assert "Forget 7 failed jobs?" in visitor.press("Forget selected", *tick(*ticks)).text
    assert len(failed_ids(jobs)) == 8
    assert "Forgot 7 jobs" in visitor.press("Forget").text
    assert failed_ids(jobs) == {"kept"}


def test_nothing_selected_is_not_taken_for_everything(shop, jobs, visitor):
    ids = fail(shop, jobs, 2)
    visitor.open("failed")
    assert "Select at least one job" in visitor.press("Forget selected").text
    assert failed_ids(jobs) == set(ids)


def test_a_selected_id_that_is_unknown_is_named_and_nothing_is_done(shop, jobs, visitor):
    ids = fail(shop, jobs)
    visitor.open("failed")
    assert "There is no job 'gone'" in visitor.press("Retry selected", *tick(*ids, "gone")).text
    assert failed_ids(jobs) == set(ids)


def test_too_many_ticks_are_refused(shop, jobs, visitor):
    fail(shop, jobs)
    visitor.open("failed")
    assert "At most 200" in visitor.press("Retry selected", *tick(*map(str, range(201)))).text


def test_retry_all_goes_in_bounded_steps_and_takes_each_job_once(shop, jobs, visitor):
    ids = fail(shop, jobs, 350)
    visitor.open("failed")
    visitor.follow("Retry all")
    steps, button = [], "Retry all"
    while button in visitor.screen.buttons:
        with counting(jobs) as calls:
            visitor.press(button)
        steps.append(calls["store.get"])
        jobs.advance(1)  # They all fail again.
        button = "Go on"
    assert steps == [100, 100, 100, 50]
    assert "Retried 350 jobs." in visitor.screen.text
    assert {jobs.job(job_id).generation for job_id in ids} == {1}


def test_an_outage_during_retry_all_loses_nothing(shop, jobs, visitor):
    fail(shop, jobs, 150)
    shop.broken = False
    visitor.open("failed/retry/all")
    with outage(jobs, "queues.send"):
        visitor.press("Retry all")
    with outage(jobs, "store.put"):
        assert visitor.press("Go on").status == 503
    jobs.finish()
    assert (len(set(shop.ran)), len(failed_ids(jobs))) == (100, 50)


def test_forget_all_spares_what_the_filter_hid_and_what_failed_since(shop, jobs, visitor):
    hidden = shop.flaky.dispatch()
    jobs.finish()
    fail(shop, jobs, 3)
    visitor.open("failed", queue="mail")
    visitor.follow("Forget all that match")
    jobs.advance(1)
    [later] = fail(shop, jobs)
    assert "Forgot 3 jobs" in visitor.press("Forget all").text
    assert failed_ids(jobs) == {hidden, later}


def test_forget_all_needs_its_confirmation(shop, jobs, visitor):
    ids = fail(shop, jobs)
    action, _ = visitor.open("failed/forget/all").buttons["Forget all"]
    assert visitor.client.post(action, headers=ORIGIN).status_code == 400
    assert failed_ids(jobs) == set(ids)


def test_a_waiting_job_is_cancelled(shop, jobs, visitor):
    job_id = shop.ping.using(delay=86_400).dispatch()
    visitor.open("job", id=job_id)
    visitor.follow("Cancel")
    assert "ping cancelled" in visitor.press("Cancel the job").text
    jobs.finish()
    assert shop.ran == []


def test_a_pause_holds_jobs_and_resuming_sends_them_without_a_tick(shop, jobs, visitor):
    visitor.open()
    assert "The queue default is paused until it is resumed" in visitor.press("Pause default").text
    shop.ping.dispatch(7)
    jobs.advance(3_600)
    assert shop.ran == []
    assert "held by a pause" in visitor.open("jobs", state="waiting").text
    visitor.open("queues")
    assert "default open 1 0 0 0" in visitor.press("Resume default").text
    jobs.drain()
    assert shop.ran == [7]


def test_resuming_sends_a_bounded_number_and_ticks_send_the_rest(shop, jobs, visitor):
    jobs.engine.admin.queues.pause("default")
    shop.app.dispatch_many(shop.ping.bind(number) for number in range(600))
    jobs.advance(3_600)
    visitor.open("queues")
    assert "default open 500 0 0 100" in visitor.press("Resume default").text
    jobs.advance(60)
    assert len(shop.ran) == 600


@pytest.mark.parametrize(("length", "seconds"), [("for 15 min", 900), ("for 24 h", 86_400)])
def test_a_pause_can_be_for_a_set_time(jobs, visitor, length, seconds):
    visitor.open("queues")
    visitor.press("Pause default", ("length", length))
    assert jobs.engine.admin.queues.status()[0].paused_until == jobs.now.timestamp() + seconds


def test_a_pause_names_the_jobs_that_it_cannot_hold(shop, visitor):
    shop.app.job(lambda: None, name="beacon", track=False)
    visitor.open("queues")
    assert "still run: beacon" in visitor.press("Pause default").text


def test_the_app_is_taken_down_and_brought_up(shop, jobs, visitor):
    visitor.open("queues")
    visitor.follow("Take the app down")
    visitor.press("Take it down")
    shop.ping.dispatch(7)
    jobs.advance(3_600)
    assert shop.ran == []
    visitor.press("Bring it up")
    jobs.drain()
    assert shop.ran == [7]


def test_a_schedule_is_paused_and_resumed(shop, jobs, visitor):
    visitor.open("schedules")
    visitor.press("Pause often")
    jobs.advance(60, ticks=True)
    assert shop.ran == []
    visitor.press("Resume often")
    jobs.advance(60, ticks=True)
    assert shop.ran


def test_a_batch_is_cancelled(shop, jobs, visitor):
    batch_id = shop.app.batch([shop.ping.bind(), shop.ping.bind()]).dispatch()
    visitor.open("batch", id=batch_id)
    visitor.follow("Cancel")
    visitor.press("Cancel the batch")
    jobs.drain()
    assert [row.state for row in jobs.engine.admin.jobs.each(Filter(batch=batch_id))] == [
        "cancelled"
    ] * 2


def test_a_batchs_failed_members_are_retried_and_no_other_job(shop, jobs, visitor):
    other = fail(shop, jobs)
    batch_id = shop.app.batch([shop.mail.bind()] * 2, allow_failures=True).dispatch()
    jobs.drain()
    shop.broken = False
    visitor.open("batch", id=batch_id)
    visitor.follow("Retry the failed")
    visitor.press("Retry all")
    jobs.drain()
    assert "Succeeded 2 Failed 0" in visitor.open("batch", id=batch_id).text
    assert failed_ids(jobs) == set(other)


def test_a_chain_is_cancelled_from_the_page_of_its_first_link(shop, jobs, visitor):
    chain_id = shop.app.chain(shop.ping.bind(1), shop.ping.using(delay=60).bind(2)).dispatch()
    jobs.drain()
    visitor.open("job", id=chain_id)
    visitor.follow("Cancel the chain")
    visitor.press("Cancel the chain")
    jobs.finish()
    assert shop.ran == [1]
