"""The tests that `--backend` skips, or runs with other limits than the database's own.

A name stands for every test whose id, with its file and its parameters, contains it.
"""

from msgspec.structs import replace

from stoker.backends.aws.limits import LIMITS as AWS

SKIPPED = {
    "A database has no dead letters.": [
        "a_dead_letter",
        "unless_a_duplicate[duplicate-a tick]",
        "unless_a_duplicate[another call-a tick]",
    ],
    "A database's messages do not expire.": [
        "a_message_that_expires",
    ],
    "A database has every queue that is named.": [
        "a_schedule_that_cannot_be_sent_catches_up_alone",
    ],
    "On a database a large call has a row, so a failed send leaves no orphan.": [
        "an_orphan_is_swept_only_once_no_message_can_point_to_it",
    ],
    "It tests the pages' script, in a browser.": [
        "test_browser.py",
    ],
    "It makes too many requests for a real server.": [
        "a_bulk_change_does_not_hold_the_rows_it_has_done",
        "a_daily_slot_runs_once_on_the_day_the_clocks_change",
        "a_member_costs_at_most_three_more_calls_and_no_race",
        "a_page_makes_no_more_calls_however_full_the_table_is",
        "a_schedule_is_put_read_listed_and_deleted",
        "an_interrupted_retry_of_ten_thousand_loses_none",
    ],
}

WITH_SMALL_REQUESTS = [
    "a_batch_sent_by_half_never_fires_then",
    "a_long_catch_up_resumes_while_current_slots_go_out_on_time",
    "a_short_backlog_and_parked_jobs_wait_for_no_long_backlog",
    "a_tick_that_is_killed_has_saved_its_position",
    "an_interruption_repeats_little",
    "members_are_sent_once_across_invocations[plain",
    "only_the_missing_members_are_sent_again",
    "since_stops_reading_the_index",
    "ten_thousand_are_listed_by_pages_newest_first",
    "ten_thousand_small_calls_take_a_thousand_requests",
    "when_sqs_is_down_it_stops_asking_and_reports_every_call",
]
"""They count requests, or interrupt the nth, and so need requests as small as those of AWS."""

WITH_LONG_RETENTION = [
    "a_sender_that_dies_never_leaves_a_signal_unnoticed",
    "a_signal_that_no_job_could_read_is_refused",
    "a_skipped_member_ends_its_batch_and_loses_no_later_link",
    "an_id_is_remembered_for_fifteen_days",
    "one_id_makes_one_job",
]
"""They look at a job long after it has finished, and so set the retention to that of AWS."""


def reason_to_skip(test):
    return next((reason for reason, names in SKIPPED.items() if _is_among(test, names)), None)


def limits_for(test, limits):
    if _is_among(test, WITH_SMALL_REQUESTS):
        limits = replace(limits, batch_entries=AWS.batch_entries, keys_per_read=AWS.keys_per_read)
    if _is_among(test, WITH_LONG_RETENTION):
        limits = replace(limits, retention=AWS.retention)
    return limits


def _is_among(test, names):
    return any(name in test for name in names)
