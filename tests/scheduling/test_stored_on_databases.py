"""Stored schedules on each real database."""

from stoker import events
from stoker.backends.memory import VirtualClock
from stoker.execution.job import Reply
from stoker.model.times import DAY, MINUTE
from stoker.scheduling.stored.rows import ScheduleRow
from stoker.testing.driver import HOSTED, START
from tests.support.servers import connect_with


def test_schedules_are_put_paged_sent_paused_and_deleted(app, note, backend_url):
    clock, sent = VirtualClock(START.timestamp()), []
    backend = connect_with(clock, backend_url)
    app.on(events.SlotSent)(lambda event: sent.append(clock.now() - event.slot.timestamp()))
    names = [f"ñ'#%_{number}" for number in range(100)] + [f"a:{number}" for number in range(100)]

    def minute():
        clock.sleep(30)
        engine.scheduler.tick()
        while deliveries := backend.queues.receive("default", most=50, wait=0, hide=60):
            for delivery in deliveries:
                assert engine.executor.execute(delivery) is Reply.ACKNOWLEDGE
                backend.queues.delete(delivery)
        seen, note.seen = sorted(note.seen), []
        return seen

    with app._connection.connected(backend, HOSTED) as engine:
        schedules, admin = app.schedules, engine.admin.schedules
        for number, name in enumerate(names):
            schedules.put(name, note.bind(name), every=MINUTE, overlap=number % 20 > 0)
        assert sorted(found.name for found in schedules.list()) == minute() == sorted(names)
        assert set(sent) == {0}

        admin.pause(names[0])
        schedules.put(names[1], note.bind("edited"), cron="* * * * *")
        for name in names[3:]:
            schedules.delete(name)
        assert minute() == ["edited", names[2]]
        first = admin.stored_page(None, 2)
        assert [one.last_run.state for one in first.items] == ["succeeded"] * 2
        paused = admin.stored_page(None, 2, only_paused=True)
        for page in (admin.stored_page(first.cursor, 2), paused):
            assert ([one.schedule.name for one in page.items], page.cursor) == ([names[0]], None)

        for days, is_kept in ((14, True), (2, False)):
            clock.sleep(days * DAY)
            engine.scheduler.maintain()
            assert bool(backend.store.get(ScheduleRow.key(names[3]))) is is_kept
