"""Transfers that include wgpu's own copy, as all of 0.1.0's do. The figures are invented."""

import pytest
from msgspec.structs import replace

from gpudoctor.model.metrics import HOST_BUFFER, STAGED
from gpudoctor.model.passport import Metric
from gpudoctor.records import history
from tests.unit.test_ranking import GPU, H100, best, measured

SMALL = replace(GPU, id="small", type="integrated", routes=(replace(GPU.route("vulkan")),))
LAPTOP = replace(H100, devices=(SMALL, replace(GPU, routes=(GPU.route("vulkan"), GPU.route("gl")))))


def uploading(backend, median, method=None, device=GPU):
    figure = Metric(median=median, spread=0, method=method)
    return replace(measured(backend, device), type=device.type, metrics={"upload_gbps": figure})


@pytest.mark.parametrize(
    ("run", "staged", "outdated"),
    [
        (uploading("vulkan", 6), True, True),
        (uploading("metal", 6), True, True),
        (replace(uploading("vulkan", 6), type="software"), True, False),
        (uploading("gl", 6, STAGED), True, False),
        (uploading("vulkan", 40, HOST_BUFFER), False, False),
        (uploading("cuda", 40), False, False),
    ],
)
def test_only_an_earlier_releases_staged_figures_are_measured_again(run, staged, outdated):
    assert (bool(run.staged), bool(run.outdated)) == (staged, outdated)


def test_an_earlier_releases_figures_still_rank():
    winner = best(
        uploading("vulkan", 6), uploading("vulkan", 9, device=SMALL),
        workload="transfer", snapshot=LAPTOP,
    )  # fmt: skip
    assert (winner.device.id, winner.by_figures) == (SMALL.id, True)
    winner = best(uploading("cuda", 42), uploading("vulkan", 6), workload="transfer")
    assert winner.reason == "fastest in the passport (upload 42 GB/s)"


def test_a_card_does_not_lose_to_one_that_was_measured_by_the_new_method():
    figures = uploading("vulkan", 6), uploading("vulkan", 20, HOST_BUFFER, SMALL)
    winner = best(*figures, workload="transfer", snapshot=LAPTOP)
    assert (winner.device.id, winner.route.backend) == (GPU.id, "vulkan")
    assert winner.reason.endswith("was measured by an older method")


def test_a_route_that_can_only_stage_ranks_by_that():
    figures = uploading("vulkan", 40, HOST_BUFFER), uploading("gl", 6, STAGED)
    winner = best(*figures, workload="transfer", snapshot=LAPTOP)
    assert winner.reason == "fastest in the passport (upload 40 GB/s)"


def test_the_new_method_shows_no_change_from_the_old():
    (new,), _ = history.accept([uploading("vulkan", 40, HOST_BUFFER)], [uploading("vulkan", 6)])
    assert new.metrics["upload_gbps"].previous is None
