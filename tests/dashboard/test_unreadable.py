from tests.dashboard.support import fail
from tests.support.records import make_unreadable


def test_a_list_says_that_it_leaves_out_an_unreadable_job(shop, jobs, visitor):
    ids = fail(shop, jobs, 2)
    assert "cannot read" not in visitor.open("failed").text
    make_unreadable(jobs, ids[0])
    assert "cannot read" in visitor.open("failed").text


def test_selected_jobs_are_retried_though_one_has_become_unreadable(shop, jobs, visitor):
    ids = fail(shop, jobs, 2)
    visitor.open("failed")
    make_unreadable(jobs, ids[0])
    text = visitor.press("Retry selected", *(("id", job_id) for job_id in ids)).text
    assert "Retried 1 job" in text
    assert "Left 1 job" in text
