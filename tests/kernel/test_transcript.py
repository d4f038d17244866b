"""A driver keeps a prompt's earlier messages. They must be those that it would make anew."""

import random
from functools import partial
from itertools import count

import pytest

from pawl.domain.run import ENDED
from pawl.features.erasure.masked_values import erase_values
from pawl.features.runs import control
from pawl.gateway.masking.placeholder_renderer import PlaceholderRenderer
from pawl.kernel.transcript import Transcript
from tests.support.bench import until
from tests.support.mailing import CARD, EMAIL, OTHER, mailing
from tests.support.model_server import calls, overflow, say
from tests.support.tool_server import reply

STEPS = 14


@pytest.fixture
def stale(monkeypatch):
    """For each use of either, whether it differed from a new one."""
    found, of, show = [], Transcript.of, PlaceholderRenderer.show

    def checked_of(transcript, run):
        messages = of(transcript, run)
        found.append(messages != of(Transcript(), run))
        return messages

    def checked_show(showing, *given):
        messages, fresh = show(showing, *given), PlaceholderRenderer()
        found.append((messages, showing.shown) != (show(fresh, *given), fresh.shown))
        return messages

    monkeypatch.setattr(Transcript, "of", checked_of)
    monkeypatch.setattr(PlaceholderRenderer, "show", checked_show)
    return found


@pytest.mark.parametrize(("seed", "masking"), [(1, {}), (2, {"email": "pass"})])
def test_a_kept_prompt_equals_a_fresh_one_whatever_happens_to_the_run(sqlite_bench, stale, seed, masking):
    bench, chance, orders = mailing(sqlite_bench), random.Random(seed), count()
    bench.agent |= {"masking": masking, "limits": {"max_steps": 2 * STEPS, "max_repeats": STEPS}}
    results = [reply({"to": each}) for each in (EMAIL, EMAIL.upper(), OTHER, CARD, "[EMAIL_2]")] + [reply("No.", 400)]
    bench.service.on("/lookup", lambda _: chance.choice(results))
    system, operator = bench.system, bench.operator

    def step():
        lookups = [("lookup", {"order": next(orders)})]
        return calls(*lookups, *chance.choice([[], [("unknown", {})], [("mail", {"to": ["[EMAIL_1]", "[EMAIL_9]"]})]]))

    def guided():
        control.pause_run(system, operator, run_id, "To guide it.")
        control.guide(system, operator, run_id, f"Ask {OTHER}.")
        control.resume_run(system, operator, run_id)
        return step()

    def erased():
        erase_values(system, bench.admin, "She asked.", supplier="ann")
        return step()

    later = [*[step] * (STEPS - 6), guided, erased, partial(say, ""), overflow]
    chance.shuffle(later)
    turns = iter([step, step, *later, step, partial(say, "Done.")])
    bench.model.respond = lambda _: next(turns)()
    run_id = bench.start(f"Write to {EMAIL}.")
    bench.serve()
    until(lambda: bench.view(run_id).status in ENDED)

    assert bench.view(run_id).output == "Done."
    assert {"run.guided", "values.erased", "step.corrected", "context.cut"} <= {e.type for e in bench.events(run_id)}
    assert stale == [False] * 2 * len(bench.model.requests)
