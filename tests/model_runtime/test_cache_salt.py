import pytest

from tests.support.model_server import say


@pytest.mark.parametrize("calling", ["native", "json"])
def test_the_cache_salt_is_sent_unless_the_model_turns_it_off(server, connect, calling):
    server.script(say("One."), say("Two."))
    connect(calling=calling).ask(cache_salt="of-acme")
    connect(calling=calling, cache_salt=False).ask(cache_salt="of-acme")
    assert [request.get("cache_salt") for request in server.requests] == ["of-acme", None]
