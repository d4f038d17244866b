"""Agents, tools, models and rules, as the server has loaded them."""

from fastapi import APIRouter, Response

from pawl.console.visits import Visit
from pawl.operations.catalog import read_catalog

router = APIRouter()


@router.get("/workspace")
def show_workspace(visit: Visit) -> Response:
    return visit.page("workspace.html", catalog=read_catalog(visit.system, visit.user))
