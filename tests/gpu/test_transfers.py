"""Vulkan beside CUDA on one link. The closer target is the business of benchmarks/passport.py."""

import os

import pytest

from gpudoctor.model.metrics import HOST_BUFFER, TRANSFERS
from tests.support import through_wgpu
from tests.support.command import by

pytestmark = pytest.mark.gpu


def test_vulkans_transfers_cross_the_link_with_no_staging(real_cli):
    passport = real_cli.json("passport", "--device", "0", "--backend", "cuda,vulkan")
    routes = by("backend", passport["measurements"])
    for name in TRANSFERS:
        cuda, vulkan = (routes[backend]["metrics"][name] for backend in ("cuda", "vulkan"))
        print(name, "cuda", cuda["median"], "vulkan", vulkan["median"], "link", vulkan["peak"])
        assert vulkan["method"] == HOST_BUFFER
        # Staging gives a seventh of CUDA's figure, and a buffer on the card five times the link's.
        assert cuda["median"] / 2 < vulkan["median"] <= vulkan["peak"]


def test_wgpu_cannot_use_the_cards_cooperative_matrices():
    if "cooperative-matrix" not in through_wgpu.ask(through_wgpu.features, os.environ)[0]:
        pytest.skip("wgpu lists no cooperative matrices for this card")
    through_wgpu.assert_matrices_are_out_of_reach(os.environ)
