"""Company knowledge."""

from fastapi import APIRouter

router = APIRouter()
