from fastapi import APIRouter

router = APIRouter(tags=["Agent versions"])
