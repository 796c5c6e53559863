"""The arithmetic of upload and download, on an invented link with a clock of its own."""

import time
from unittest import mock

import pytest

from gpudoctor.passport.bench import transfers


@pytest.mark.parametrize("gbps", [0.25, 12, 55])
def test_the_wait_for_a_submission_hardly_counts_and_the_link_is_never_passed(monkeypatch, gbps):
    spans = [0.0]

    def copy(buffer, times):
        spans.append(0.0003 + times * transfers.BYTES / gbps / 1e9)

    monkeypatch.setattr(time, "perf_counter", lambda: sum(spans))
    monkeypatch.setattr(transfers, "expect", mock.Mock())
    bench = mock.Mock(samples=7, seed=0, places=lambda below: [0])
    host = mock.Mock(size=transfers.BYTES, method=transfers.HOST_BUFFER, download=copy, upload=copy)
    for figure in transfers.measure(bench, host).values():
        assert 0.97 * gbps < figure["median"] < gbps
