"""Learn whether a small computation shows a route's failure, so that `select` can ask again."""

from collections.abc import Iterator

from msgspec.structs import replace

from gpudoctor.compute.trial import try_routes
from gpudoctor.model.passport import Measurement, PassportStatus
from gpudoctor.occupancy.use import is_in_use
from gpudoctor.passport.measure import RunSettings, Target


def news(
    run: RunSettings, measured: list[Measurement], status: PassportStatus
) -> Iterator[Measurement]:
    """The measurements, without the failures that are only as the passport has them.

    Each other failure gets a trial. If that fails too, a trial that passes later shows the cure.
    """
    routes = {(d.id, r.backend): (d, r) for d, r in run.snapshot.routes()}
    for new in measured:
        old = status.of(*new.key)
        if not new.failed or new.backend == "cpu" or is_in_use(routes[new.key][0]):
            yield new
        elif not (old and (old.error, old.stamp) == (new.error, new.stamp) and _was_tried(old)):
            yield new if _was_tried(new) else _tried(run, new, routes[new.key])


def _tried(run: RunSettings, new: Measurement, target: Target) -> Measurement:
    (trial,) = try_routes(run.host, [target], run.timeout)
    return replace(new, passed_trial=trial.outcome == "ok" or trial.transient)


def _was_tried(old: Measurement) -> bool:
    return old.passed_trial is not None
