"""Effects, through the ports only. Lambda, resident workers and the harness run this one engine."""

from stoker.core.catalog import Catalog
from stoker.engine.alarm import Alarm
from stoker.engine.batches import Batches
from stoker.engine.bulk import Bulk
from stoker.engine.bus import Bus
from stoker.engine.cancellation import Cancellation
from stoker.engine.chains import Chains
from stoker.engine.dead_letters import DeadLetters
from stoker.engine.fan_out import FanOut
from stoker.engine.follow_ups import FollowUps
from stoker.engine.gates import Gates
from stoker.engine.held_queues import HeldQueues
from stoker.engine.housekeeping import Housekeeping
from stoker.engine.intake import Intake
from stoker.engine.jobs import Jobs
from stoker.engine.keys import Keys
from stoker.engine.ledger import Ledger
from stoker.engine.limiter import Limiter
from stoker.engine.loader import Loader
from stoker.engine.parking import Parking
from stoker.engine.payloads import Payloads
from stoker.engine.post import Post
from stoker.engine.queue_desk import QueueDesk
from stoker.engine.recorder import Recorder
from stoker.engine.rows import Rows
from stoker.engine.runner import Runner
from stoker.engine.schedule_desk import ScheduleDesk
from stoker.engine.scheduler import Scheduler
from stoker.engine.screen import Screen
from stoker.engine.sender import Sender
from stoker.engine.shelves import Shelves
from stoker.engine.slots import Slots
from stoker.engine.sweeper import Sweeper
from stoker.engine.switchboard import Switchboard
from stoker.engine.waiting import Waiting
from stoker.engine.waitlist_timers import WaitlistTimers
from stoker.engine.waitlists import Waitlists
from stoker.engine.worker import Worker
from stoker.engine.workflow_ids import WorkflowIds
from stoker.engine.workflows import Workflows
from stoker.ports import Ports


class Engine:
    """The parts, wired together. Each depends only on those above it."""

    def __init__(self, catalog: Catalog, ports: Ports) -> None:
        self.catalog, self.ports, clock = catalog, ports, ports.clock
        self.alarm = alarm = Alarm(backstop=ports.backstop)
        self.bus = bus = Bus(catalog, ports.telemetry, alarm)

        # The table, the bucket and the queues
        payloads = Payloads(ports)
        self.rows = rows = Rows(ports, payloads)
        self.shelves = shelves = Shelves(ports, rows)
        self.switchboard = switchboard = Switchboard(rows, clock)
        post = Post(ports)
        held = HeldQueues(catalog, ports, rows, switchboard)
        parking = Parking(catalog, ports, rows, shelves, post, switchboard, held, bus)
        self.parking = parking
        self.batches = batches = Batches(ports, rows, shelves)
        self.chains = chains = Chains(clock, rows)
        cancellation = Cancellation(catalog, clock, rows, payloads, parking, batches, chains)
        self.jobs = Jobs(catalog, ports, rows, shelves, payloads, parking, cancellation)

        # Dispatch
        keys = Keys(catalog, clock, rows)
        self.sender = sender = Sender(catalog, ports, rows, payloads, post, parking, keys, bus)
        self.bulk = bulk = Bulk(catalog, ports, sender, post)
        fan_out = FanOut(ports, rows, bulk)
        self.workflows = workflows = Workflows(
            catalog, ports, rows, payloads, sender, fan_out, chains
        )
        self.workflow_ids = WorkflowIds(clock, rows, chains, workflows)

        # One delivery
        intake = Intake(catalog, rows, payloads)
        waiting = Waiting(ports, rows, intake, parking)
        runner = Runner(catalog, ports, alarm, batches, bus)
        follow_ups = FollowUps(catalog, clock, runner, workflows, keys, waiting, bus)
        recorder = Recorder(catalog, ports, intake, workflows, follow_ups, bus)
        timers = WaitlistTimers(ports, rows, shelves, post)
        waitlists = Waitlists(
            catalog, ports, rows, intake, parking, waiting, switchboard, timers, bus
        )
        limiter = Limiter(ports, rows, waitlists, bus)
        self.worker = worker = Worker(
            catalog=catalog,
            ports=ports,
            intake=intake,
            loader=Loader(catalog, ports, rows, intake, recorder, waiting),
            ledger=Ledger(catalog, ports, rows, Screen(catalog, clock, rows, switchboard)),
            gates=Gates(ports, keys, limiter),
            limiter=limiter,
            waitlists=waitlists,
            runner=runner,
            recorder=recorder,
            follow_ups=follow_ups,
            waiting=waiting,
            payloads=payloads,
            alarm=alarm,
            bus=bus,
        )

        # One tick
        self.dead_letters = dead = DeadLetters(catalog, ports, rows, intake, recorder, parking, bus)
        self.housekeeping = housekeeping = Housekeeping(
            clock, parking, dead, Sweeper(ports, rows, shelves), waitlists, bus
        )
        slots = Slots(catalog, clock, rows, bulk, switchboard, alarm, bus)
        self.scheduler = Scheduler(ports, rows, slots, housekeeping, worker, alarm, bus)

        # An operator's hands
        self.queues = QueueDesk(catalog, ports, switchboard, self.jobs, dead, bus)
        self.schedules = ScheduleDesk(catalog, clock, rows, shelves, switchboard)
