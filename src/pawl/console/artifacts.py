"""The files that calls have produced."""

from fastapi import APIRouter

router = APIRouter()
