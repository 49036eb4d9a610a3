"""Faults planted in progress, results and resumable jobs."""

from msgspec.structs import replace

from stoker import JobInterrupted
from tests.simulation import scenarios
from tests.simulation.mutation import breaks, breaks_writes, process

STEPS = "stoker.features.steps"
RUN = f"{STEPS}.resumable.ResumableRun"
REQUIRE_LEASE = f"{STEPS}.journals.Journals.require_lease"


@breaks("A step is saved at once", "a finished step ran again", f"{RUN}.save", scenarios.long_job)
def save_steps_later(real, run, *change):
    """Leave each step to the write at the end of its run."""
    is_step = any(checkpoint.kind == "step" for checkpoint, _ in run._unsaved.values())
    return run._journal if is_step and not change else real(run, *change)


@breaks(
    "A cursor is saved every five seconds",
    "a crash repeated too much",
    f"{RUN}.pause_if_needed",
    scenarios.long_job,
)
def save_cursors_only_at_exit(real, run):
    """Behave as if the journal had just been written."""
    run._saved_at = run.now()
    return real(run)


@breaks(
    "A cursor is saved at each exit", "an item was repeated", f"{RUN}._conclude", scenarios.long_job
)
def drop_cursors_at_exit(real, run, outcome):
    """Forget what the last few seconds have done."""
    run._unsaved = {}
    return real(run, outcome)


@breaks(
    "A job is suspended before its time runs out",
    "a run was not suspended in time",
    f"{STEPS}.pacing.Pace.is_short",
    scenarios.long_job,
)
def never_suspend(real, pace, now):
    """Always go on."""
    return False


@breaks_writes(
    "A suspension spends no try", "a try was spent or kept without cause", scenarios.long_job
)
def keep_the_try(before, row):
    """Count the run of a job that is suspended."""
    return row.is_suspended and before.state == "running" and replace(row, tries=before.tries)


@breaks(
    "Progress resets the tries",
    "a try was spent or kept without cause",
    "stoker.model.job.JobRow.as_first_try",
    scenarios.long_job,
)
def keep_counting(real, row):
    """Leave the count as it is."""
    return row


@breaks(
    "Only the lease's holder writes a checkpoint",
    "a checkpoint was taken back",
    REQUIRE_LEASE,
    scenarios.stalled_checkpoint,
)
def write_without_the_lease(real, journals, job):
    """Stop only for a cancellation."""
    try:
        real(journals, job)
    except JobInterrupted as interruption:
        if "cancelled" in str(interruption):
            raise


@breaks(
    "A report notices a cancellation",
    "a cancelled job kept working",
    REQUIRE_LEASE,
    scenarios.cancelled_while_running,
)
def ignore_cancellation(real, journals, job):
    """Never look at the job's row."""


@breaks(
    "A result is saved before its success",
    "a success has no result",
    f"{STEPS}.run.JournaledRun._conclude",
    scenarios.cancelled_while_running,
)
def give_up_on_the_result(real, run, outcome):
    """Record the success even if its result could not be saved."""
    run._job.keep_trying = lambda: None
    try:
        with run._journals.bus.tolerating("saving a result"):
            real(run, outcome)
    finally:
        del run._job.keep_trying
    return outcome


@breaks(
    "A suspension looks for a signal that has just come",
    "a signal did not wake its job",
    f"{STEPS}.feature.StepsFeature.before_record",
    scenarios.racing_signals,
)
def suspend_regardless(real, feature, incoming, row, outcome):
    """Keep the time that the wait asked for."""
    return real(feature, incoming, row, outcome)[0], outcome


@breaks(
    "A signal changes the version of a running job's row",
    "a signal did not wake its job",
    f"{STEPS}.journals.Journals.wake",
    scenarios.racing_signals,
)
def leave_a_running_job_alone(real, journals, journal):
    """Wake only a job that has been suspended."""
    if process().run.journeys.by_id[journal.id].row.state != "running":
        real(journals, journal)


@breaks(
    "A review wakes the job of a signal whose sender died",
    "the work never ends",
    f"{STEPS}.journals.Journals.review",
    scenarios.racing_signals,
)
def review_nothing(real, journals):
    """Leave every signal to its sender."""
    return iter(())


@breaks(
    "A signal is refused once its wait has timed out",
    "a signal was accepted and lost",
    "stoker.admin.signals._needs",
    scenarios.racing_signals,
)
def accept_late_signals(real, journal, name, fingerprint):
    """Treat an ended wait as if it had not begun."""
    return real(replace(journal, checkpoints={}), name, fingerprint)


@breaks(
    "A replay gives a child the same id",
    "a job was made twice",
    f"{STEPS}.children.Children.name",
    scenarios.long_job,
)
def name_children_at_random(real, children, plan):
    """Give each dispatch a new id."""
    return process().backend.token()


@breaks(
    "A replay leaves out a child whose record may have expired",
    "a job has two outcomes",
    f"{STEPS}.children.Children.sent_long_ago",
    scenarios.long_job,
)
def rely_on_duplicates(real, children, child):
    """Send every child again."""
    return False


@breaks(
    "A job's saved values go when it ends",
    "a finished job's values were kept",
    f"{STEPS}.journals.Journals.close",
    scenarios.long_job,
)
def keep_values(real, journals, job):
    """Leave the journal open."""
