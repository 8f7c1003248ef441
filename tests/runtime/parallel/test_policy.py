"""The policy, on made-up times."""

import time

import pytest

from fermiac.runtime.parallel.policy import CallTimes, CoreUsage


def sent(durations, trip=0.001, workers=2):
    """Whether each of these calls goes to a worker."""
    times, places = CallTimes(), []
    for seconds in durations:
        places.append(times.favour(workers))
        times.record(seconds, seconds + trip * places[-1])
    return places


def test_a_slow_function_moves_once_it_has_used_half_a_second_and_stays():
    places = sent([0.01] * 1000)
    assert not any(places[:50]) and all(places[51:])


def test_a_quick_function_stays_whatever_its_first_call_took():
    assert not any(sent([30.0] + [0.0004] * 10_000))


def test_a_function_that_is_briefly_slow_comes_back():
    places = sent([0.01] * 100 + [0.0004] * 10_000)
    assert places[99] and not any(places[140:])


def test_a_function_that_is_slow_again_moves_again():
    assert all(sent([0.01] * 100 + [0.0004] * 1000 + [0.01] * 1000)[-900:])


def test_a_function_that_is_slow_at_some_points_moves():
    assert all(sent([0.1, 0.0, 0.0, 0.0] * 100)[40:])


def test_trips_that_cost_more_than_they_gain_are_tried_ever_more_rarely():
    durations = [0.002] * 100_000
    assert 0 < sum(sent(durations, trip=0.01)) < 100
    assert sum(sent(durations, trip=0.01, workers=16)) > 99_000


@pytest.mark.parametrize(
    ("cores", "seconds", "busy", "left", "expected"),
    [
        (4, 0.1, 0.11, 5000, (1, 3)),
        (64, 0.1, 0.21, 5000, (2, 6)),
        (4, 0.1, 0.39, 5000, (4, 0)),
        (1, 0.1, 0.3, 5000, (1, 0)),
        (4, 0.1, 0.11, 50, (4, 0)),
        (4, 5.0, 5.0, 5000, (4, 0)),
    ],
    ids=["idle cores", "many cores", "busy cores", "others' threads", "nearly done", "large fits"],
)
def test_processes_join_a_batch_only_where_they_pay(monkeypatch, cores, seconds, busy, left, expected):
    monkeypatch.setattr(time, "perf_counter", iter([0.0] + [seconds] * 50).__next__)
    monkeypatch.setattr(time, "process_time", iter([0.0] + [busy] * 50).__next__)
    usage = CoreUsage(cores)
    splits = [usage.record(left) for _ in range(50)]
    monkeypatch.undo()
    assert splits[0] == (cores, 0) and splits[-1] == expected
