"""The report, as a page and as a file."""

from importlib import resources

from fastapi.responses import HTMLResponse
from markupsafe import Markup

from pawl.console.language import Language
from pawl.console.rendering import environment
from pawl.monitoring.review.report import Report


def as_file(report: Report, language: Language) -> str:
    """It loads nothing, and has no script."""
    style = Markup((resources.files("pawl.console") / "static" / "report.css").read_text("utf-8"))
    return environment(language, report.timezone).get_template("report.html").render(report=report, style=style)


def as_download(report: Report, language: Language) -> HTMLResponse:
    headers = {"Content-Disposition": f'attachment; filename="{report.file_name}"', "Cache-Control": "no-store"}
    return HTMLResponse(as_file(report, language), headers=headers)
