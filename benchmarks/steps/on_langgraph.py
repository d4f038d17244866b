"""LangChain's agent on LangGraph, checkpointed to SQLite before each next step. It takes `sync` or `async`."""

import asyncio
import sys
import uuid
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from benchmarks.steps import contest


class Scripted(BaseChatModel):
    _llm_type = "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, *_, **__) -> ChatResult:
        made = (len(messages) - 2) // 2
        arguments = contest.script(messages[1].content, made)
        calls = [{"name": "notify", "args": arguments, "id": f"call{made:05}"}] if arguments else []
        return ChatResult(
            generations=[ChatGeneration(message=AIMessage("" if calls else contest.ANSWER, tool_calls=calls))]
        )

    async def _agenerate(self, messages, *_, **__) -> ChatResult:
        return self._generate(messages)


@asynccontextmanager
async def enter(folder: Path) -> AsyncIterator[contest.Contestant]:
    database, is_async = folder / "checkpoints.db", sys.argv[2] == "async"

    async def run(steps: int) -> str:
        given = {"messages": [{"role": "user", "content": contest.task(steps)}]}
        config = {"configurable": {"thread_id": str(uuid.uuid4())}, "recursion_limit": 1000}
        if is_async:
            state = await agent.ainvoke(given, config, durability="sync")
        else:
            state = await asyncio.wrap_future(threads.submit(agent.invoke, given, config, durability="sync"))
        return state["messages"][-1].content

    async with AsyncExitStack() as stack:
        threads = stack.enter_context(ThreadPoolExecutor(50))
        if is_async:
            saver = await stack.enter_async_context(AsyncSqliteSaver.from_conn_string(str(database)))
        else:
            saver = stack.enter_context(SqliteSaver.from_conn_string(str(database)))
        notify = tool("notify")(contest.notify_async if is_async else contest.notify)
        agent = create_agent(Scripted(), [notify], system_prompt=contest.INSTRUCTIONS, checkpointer=saver)
        yield contest.Contestant(run, database)


if __name__ == "__main__":
    contest.compete(enter)
