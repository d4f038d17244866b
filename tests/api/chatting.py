"""The OpenAI SDK against a bench's API, and a model that writes only as fast as a test lets it."""

import json
import queue
from functools import cache

import httpx2
import openai

from pawl.features.runs import service as runs
from tests.support.model_server import Reply, chunk, stream

RULE = "\n\n---\n\n"
"""What separates the notes in a reply from its text."""


@cache
def _http():
    return httpx2.Client(trust_env=False, limits=httpx2.Limits(max_keepalive_connections=0))


def sdk(api, name="ann", *roles, tenant="default", **options):
    url, options = f"{api.url}/v1", {"max_retries": 0, "timeout": 30} | options
    key = api.bench.key(name, *roles, tenant=tenant).key
    return openai.OpenAI(base_url=url, api_key=key, http_client=_http(), **options)


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def shown(bench):
    """The messages of the model's last request, after its instructions."""
    return [message["content"] for message in bench.model.requests[-1]["messages"][1:]]


def messages(*texts):
    """By turns the user's and the assistant's, unless given whole."""
    roles = ("user", "assistant")
    return [each if isinstance(each, dict) else {"role": roles[n % 2], "content": each} for n, each in enumerate(texts)]


def ask(client, *texts, **options):
    return client.chat.completions.create(**{"model": "support", "messages": messages(*texts)} | options)


def text_of(completion):
    return completion.choices[0].message.content


def joined(chunks, field="content"):
    return "".join(getattr(choice.delta, field, None) or "" for each in chunks for choice in each.choices)


def read_until(chunks, text):
    """Fails if the stream gives anything else, or ends first."""
    seen = ""
    while seen != text:
        seen += joined([next(chunks)])
        assert text.startswith(seen)


def run_ids(bench):
    return [run.id for run in runs.list_runs(bench.system.gateway, bench.admin).items]


class Pen:
    """`reply` is a scripted reply that has only what `write` has been given."""

    def __init__(self):
        self._parts = queue.SimpleQueue()
        self.is_being_read = False
        self.reply = Reply(self._read())

    def _read(self):
        self.is_being_read = True
        yield from iter(lambda: self._parts.get(timeout=30), None)

    def write(self, text):
        self._parts.put(f"data: {json.dumps(chunk({'content': text}))}\n\n")
        return self

    def finish(self, ending=None):
        for part in (*(ending or stream()).parts, None):
            self._parts.put(part)
