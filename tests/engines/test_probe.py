from energy_backends.engines import probe


def test_the_rate_is_that_of_the_quickest_try_within_the_time(monkeypatch):
    now_s, tries_s = [0.0], iter([4.0, 3.0, 4.0, 2.0, 1.0])
    monkeypatch.setattr(probe, "perf_counter", lambda: now_s[0])

    def run(times):
        now_s[0] += times * next(tries_s)

    # Two at a time, the fourth try is the first to end after 25 s.
    assert probe.peak_rate(run, amount=100, seconds=25, queued=2) == 100 / 2.0
