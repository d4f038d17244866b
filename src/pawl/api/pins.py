"""The pinned definitions of MCP tools."""

from fastapi import APIRouter

router = APIRouter()
