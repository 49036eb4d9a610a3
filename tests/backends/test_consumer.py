import pytest

from stoker.backends.base import FETCH_HIDE, Depth, Finished, Outgoing, Record, Renewal, Write


@pytest.fixture
def consumer(world):
    return world.backend.consumer(world.backend, lambda: False, True)


@pytest.fixture
def receive(world):
    def receive(body):
        world.backend.queues.send("default", [Outgoing(body=body)])
        return world.backend.queues.receive("default", most=1, wait=0, hide=30)[0]

    return receive


def write(key, version="1", replacing=None):
    return Write(Record(key=key, version=version, data="{}"), replacing)


def bodies(deliveries):
    return [delivery.body for delivery in deliveries]


def visible(world):
    return bodies(world.backend.queues.receive("default", most=10, wait=0, hide=30))


def test_one_exchange_records_acknowledges_claims_and_fetches(world, consumer, receive):
    done, untracked, upcoming = map(receive, ["done", "untracked", "upcoming"])
    world.backend.queues.send("high", [Outgoing(body="later")])
    finished = [Finished(done, write("done")), Finished(untracked)]
    result = consumer.exchange(finished, Renewal(upcoming, 600, write("upcoming")), ["high"])
    assert (list(result.recorded), result.claimed) == ([True, True], True)
    assert bodies(result.fetched) == ["later"]
    assert len(world.backend.store.get_many(["done", "upcoming"])) == 2
    world.skip(FETCH_HIDE + 1)
    assert (visible(world), world.backend.queues.depth("high").waiting) == ([], 1)
    world.skip(600)
    assert visible(world) == ["upcoming"]


def test_a_refused_write_keeps_its_message_and_spoils_no_other(world, consumer, receive):
    world.backend.store.put(write("taken", "theirs").record, None)
    finished = [Finished(receive(key), write(key)) for key in ("taken", "free")]
    result = consumer.exchange(finished, Renewal(receive("claim"), 5, write("taken")), [])
    assert (list(result.recorded), result.claimed) == ([False, True], False)
    assert world.backend.store.get("taken").version == "theirs"
    world.skip(31)
    assert sorted(visible(world)) == ["claim", "taken"]


def test_repeating_an_exchange_gives_the_same_answer(world, consumer, receive):
    request = [Finished(receive("a"), write("a"))], Renewal(receive("b"), 600, write("b")), []
    for result in (consumer.exchange(*request), consumer.exchange(*request)):
        assert (list(result.recorded), result.claimed) == ([True], True)
    assert world.backend.queues.depth("default") == Depth(waiting=0, in_flight=1, delayed=0)


def test_the_most_urgent_queue_is_fetched_from_first(world, consumer):
    for queue in ("default", "high"):
        world.backend.queues.send(queue, [Outgoing(body=queue)])
    assert consumer.exchange([], None, ["high", "default"]).fetched[0].body == "high"


def test_waiting_finds_a_message_on_any_of_the_queues(world, consumer):
    world.backend.queues.send("default", [Outgoing(body="x")])
    waits = (consumer.wait(["high", "default"], 1) for _ in range(3))
    assert bodies(next(filter(None, waits))) == ["x"]


def test_renewing_extends_a_lease_and_its_messages_visibility(world, consumer, receive):
    delivery = receive("x")
    assert consumer.renew(Renewal(delivery, 100, write("job")))
    world.skip(90)
    assert consumer.renew(Renewal(delivery, 100, write("job", "2", replacing="1")))
    world.skip(90)
    assert (visible(world), world.backend.store.get("job").version) == ([], "2")
    assert not consumer.renew(Renewal(delivery, 5, write("job", "3", replacing="1")))
