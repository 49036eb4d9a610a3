from stoker.model.events import JobSucceeded


def test_logged_metrics_are_read_by_queue_and_period(world):
    start = int(world.backend.clock.now()) // 3_600 * 3_600
    for queue, duration in [("default", 2), ("default", 5), ("high", 9)]:
        facts = {"job_id": "1", "job": "j", "queue": queue, "attempt": 1}
        world.log(JobSucceeded(**facts, duration=duration, waited=0))
    expected = {
        ("Succeeded", "sum"): 2,
        ("RunTime", "sum"): 7_000,
        ("RunTime", "count"): 2,
        ("RunTime", "max"): 5_000,
    }
    starts = range(start - 7_200, start + 7_200, 7_200)
    points = world.backend.metrics.read(["default"], [*expected, ("Failed", "sum")], starts)
    assert points == {("default", measure, start): value for measure, value in expected.items()}
