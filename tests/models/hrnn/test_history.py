from tests.models.hrnn.histories import build_context, build_session
from trailrank.models.hrnn.history import group_sessions

DAILY_SESSIONS = [build_session(day, "q", "d") for day in range(40)]


def test_group_sessions_keeps_the_latest_twenty():
    assert group_sessions(build_context(DAILY_SESSIONS)) == DAILY_SESSIONS[-20:]


def test_group_sessions_keeps_the_last_thirty_days():
    assert group_sessions(build_context(DAILY_SESSIONS[::3])) == DAILY_SESSIONS[12::3]


def test_group_sessions_keeps_the_last_fifty_events_of_a_session():
    long_session = build_session(0, "q", *map(str, range(60)))
    assert group_sessions(build_context([long_session])) == [long_session[-50:]]
