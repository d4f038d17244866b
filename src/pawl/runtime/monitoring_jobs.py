"""What a server does beside advancing runs, to keep watch on them."""

from contextlib import AbstractAsyncContextManager

from pawl.features.baselines.jobs import watch_continuously
from pawl.features.review.jobs import Renderer, file_continuously, sample_continuously
from pawl.features.siem.exporter import feed_continuously
from pawl.features.telemetry.jobs import report_continuously
from pawl.runtime.background_jobs import in_background
from pawl.runtime.system import System


def monitoring(system: System, render_report: Renderer) -> AbstractAsyncContextManager[None]:
    """These are chores: in a cluster, one worker does them."""
    return in_background(
        watch_continuously(system),
        sample_continuously(system),
        file_continuously(system, render_report),
        report_continuously(system),
        feed_continuously(system),
    )
