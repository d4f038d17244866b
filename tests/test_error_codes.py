"""Every refusal has a code that says why, and a code means one thing."""

import re
from collections import defaultdict

from scripts.reference_pages.errors import error_sites

SHARED_BY_STATUSES = {
    "agent_not_found": "There is no agent of that name.",
    "checkpoint_mismatch": "A checkpoint is not of this log.",
    "database_unusable": "Pawl cannot work on this database as it is.",
    "different_sets": "An evaluation is of other cases than those that it is used with.",
    "edit_not_allowed": "The call's arguments cannot be edited.",
    "file_unreadable": "The operating system refused to read a path.",
    "file_unwritable": "The operating system refused to write a path.",
    "invalid_url": "An address is malformed.",
    "invalid_workspace": "The workspace's files do not load.",
    "journal_damaged": "Something that the journal should hold is missing or changed.",
    "key_file_unusable": "A key's file is missing, damaged or of another key.",
    "name_taken": "Two tools would have one name.",
    "permission_denied": "A user lacks the role that this takes.",
    "policy_server_unavailable": "Open Policy Agent cannot be asked.",
    "run_erased": "The run has been erased.",
    "self_cover": "A cover would give a vote to the person who names it, or who is away.",
    "server_running": "Another process is using the workspace or its database.",
    "too_large": "The request is over a limit of size.",
    "user_blocked": "The user is blocked.",
    "user_not_found": "There is no user of that name.",
    "vector_store_unavailable": "Qdrant cannot be asked.",
}
"""The codes whose status depends on the operation, each with its one meaning. For another meaning, add another code."""


def test_every_refusal_names_its_cause_with_a_code():
    refusals = [site for site in error_sites() if 400 <= site.status < 500]

    assert len(refusals) > 300
    assert [site.place for site in refusals if site.is_generic] == []


def test_a_code_has_one_status_unless_its_one_meaning_is_written_down():
    statuses = defaultdict(set)
    for site in error_sites():
        statuses[site.code].add(site.status)

    assert {code for code in statuses if len(statuses[code]) > 1} == SHARED_BY_STATUSES.keys()


def test_codes_are_lower_case_words():
    assert [site.place for site in error_sites() if site.code and not re.fullmatch("[a-z]+(_[a-z]+)*", site.code)] == []
