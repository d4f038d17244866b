"""Renders the periodic report as a file, for the command, the API, the console and the background job."""

from importlib import resources

from markupsafe import Markup

from pawl.console.language import Language
from pawl.console.rendering import environment
from pawl.features.review.report import Report


def as_file(report: Report, language: Language) -> str:
    """Return the report as one HTML document, which loads nothing else and has no script."""
    style = Markup((resources.files("pawl.features.review") / "static" / "report.css").read_text("utf-8"))
    return environment(language, report.timezone).get_template("report.html").render(report=report, style=style)
