import pytest

from stoker import ConfigError, DispatchError, Retry


def test_one_call_that_is_too_large_is_not_taken_for_an_outage(app, jobs, monkeypatch):
    monkeypatch.setattr("stoker.dispatch.dispatcher.PAYLOAD_BYTES", 1_000)
    monkeypatch.setattr("stoker.dispatch.bulk.WINDOW_BYTES", 1_000)
    note = app.job(lambda text: None, name="note")
    with pytest.raises(DispatchError) as raised:
        app.dispatch_many([note.bind("x" * 2_000), note.bind("small")])
    jobs.drain()
    assert (len(raised.value.unsent), len(jobs.ran())) == (1, 1)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_duration_too_large_for_a_float_is_refused_by_name(sign):
    with pytest.raises(ConfigError, match="backoff must be 0 or more seconds and at most 100"):
        Retry(backoff=sign * 10**400)
