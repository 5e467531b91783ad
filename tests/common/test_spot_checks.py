import pytest
from ttport.common.spot_checks import SpotChecks


@pytest.mark.parametrize(("frame_seconds", "check_seconds"), [(0.0025, 0.2), (0.5, 0.5), (0.001, 2)])
def test_checks_reach_the_end_of_a_long_run_for_under_a_twentieth_of_its_time(frame_seconds, check_seconds):
    now, checked, frames = 0.0, [], round(600 / frame_seconds)
    checks = SpotChecks(lambda: now)

    def check():
        nonlocal now
        now += check_seconds

    for frame in range(frames):
        now += frame_seconds
        if checks.due:
            checks.run(check)
            checked.append(frame)
    assert checked[:2] == [0, 1] and checked[-1] > 0.9 * frames
    assert 0.03 < len(checked) * check_seconds / now < 0.05
