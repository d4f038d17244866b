"""The promises about one run, judged from what people were told rather than from the kernel's own state."""

from collections import Counter, defaultdict

from tests.proof.rig import Attempt, plain


def quorum(arguments):
    return (arguments.get("amount", 0) > 100) + (arguments.get("amount", 0) > 1000)


class Promises:
    """Watches a rig. Breaches are collected, because a driver would swallow an assertion."""

    def __init__(self, rig, run_id, switches, revoked):
        self.breaches = []
        self.stopped = False
        """The run itself is paused or killed."""
        self._rig, self._run_id, self._switches, self._revoked = rig, run_id, switches, revoked
        self._sends = Counter()
        self._retries = Counter()
        self._closed = set()
        self._needed = Counter()
        self._ballots = defaultdict(set)
        rig.on_start, rig.on_commit = self._started, self._committed

    def voted(self, call, voter, decision, arguments):
        self._needed[call] = max(self._needed[call], quorum(arguments))
        if decision == "approve":
            self._ballots[call, arguments["amount"]].add(voter)
        else:
            self._closed.add(call)
            self._void(call)

    def asked(self, call, arguments):
        self._needed[call] = max(self._needed[call], quorum(arguments))

    def settled(self, call):
        """A person has given the call's result."""
        self._closed.add(call)

    def turned_away(self, call):
        """The service has said that it did nothing and that the call may be sent again, on the same votes."""
        self._retries[call] += 1

    def retried(self, call):
        self._retries[call] += 1
        self._closed.discard(call)
        self._void(call)

    def _void(self, call):
        for ballot in [ballot for ballot in self._ballots if ballot[0] == call]:
            del self._ballots[ballot]

    def _expect(self, holds, breach):
        if not holds:
            self.breaches.append(breach)

    def _started(self, request):
        tool = request.tool if isinstance(request, Attempt) else None
        switched = any(switch.scope != "tool" or switch.target == tool for switch in self._switches)
        self._expect(not (self.stopped or switched), f"{request} started after a stop")
        run = self._rig.replay(self._run_id)
        if tool is None:
            self._expect(
                run.request.in_flight and not run.open_calls, "the model was asked without a record, or too soon"
            )
            return
        call = request.intent.call
        self._expect(run.calls[call].started.attempt == request.intent.attempt, f"{call} was sent without a record")
        self._expect(call not in self._closed, f"{call} was sent after it was rejected or settled")
        if tool in ("refund", "ship"):
            self._sends[call] += 1
            self._expect(self._sends[call] <= 1 + self._retries[call], f"{call} was sent twice")
        if tool == "refund":
            voters = self._ballots[call, request.arguments["amount"]] - self._revoked - {"ann"}
            needed = max(self._needed[call], quorum(request.arguments))
            self._expect(len(voters) >= needed, f"{call} needed {needed} approvers and had {voters}")

    def _committed(self, ledger):
        self._expect(plain(ledger.run) == plain(self._rig.replay(self._run_id)), "a driver's fold differs from replay")
