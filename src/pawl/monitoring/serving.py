"""What a server does beside advancing runs, to keep watch on them."""

from contextlib import AbstractAsyncContextManager

from pawl.dispatch.background import in_background
from pawl.monitoring.baselines.watching import watch_continuously
from pawl.monitoring.review.filing import Renderer, file_continuously
from pawl.monitoring.review.sampling import sample_continuously
from pawl.monitoring.siem.feeding import feed_continuously
from pawl.monitoring.telemetry.reporting import report_continuously
from pawl.system import System


def monitoring(system: System, render_report: Renderer) -> AbstractAsyncContextManager[None]:
    """These are chores: in a cluster, one worker does them."""
    return in_background(
        watch_continuously(system),
        sample_continuously(system),
        file_continuously(system, render_report),
        report_continuously(system),
        feed_continuously(system),
    )
