"""Plans the one file that a folder of ranks becomes."""

from dataclasses import replace

from ckptdoctor.conversion.changes import Change, Requests
from ckptdoctor.conversion.edits import salvage
from ckptdoctor.conversion.edits.keys.editor import KeyEditor
from ckptdoctor.conversion.graph_editor import GraphEditor
from ckptdoctor.conversion.planning import Plan
from ckptdoctor.conversion.storing import Pass
from ckptdoctor.formats import joining
from ckptdoctor.formats.graph import Graph, Join, Reading
from ckptdoctor.model.errors import Refusal
from ckptdoctor.model.findings import Finding
from ckptdoctor.model.fixes import Container
from ckptdoctor.runtime import wording


def _refuse_unjoined(graph: Graph, requests: Requests) -> None:
    """Every value that can't be joined has to be left out by the flags."""
    choice = Requests(select=requests.select, drop=requests.drop)
    kept = KeyEditor(GraphEditor(graph), choice).root
    if found := list(joining.unjoined_keys(kept)):
        (key, first), others = found[0], [key for key, _ in found[1:]]
        more = f"; neither can {wording.some(others)}" if others else ""
        raise Refusal(
            f"{key or 'the value'} can't be joined, as {first.why}{more}; "
            "--drop KEY or --select KEY leaves such a value out"
        )


class JoinPlan(Plan):
    def __init__(self, reading: Reading, join: Join) -> None:
        super().__init__(reading, None)
        self.join = join

    def request(self, requests: Requests, findings: list[Finding]) -> None:
        """The findings are about loading each rank's file, and the result is judged afresh."""
        join, graph = self.join, self.reading.graph
        if join.refusal or graph is None:
            raise Refusal(join.refusal)
        if join.gap and not requests.salvage:
            raise Refusal(f"{join.gap}; --salvage keeps the tensors that are whole without it")
        _refuse_unjoined(graph, requests)
        if join.gap and not any(graph.is_whole(tensor) for _, tensor in graph.keyed_tensors()):
            raise Refusal(f"{join.gap}, and no tensor is whole without it")
        self.changes += map(Change, join.changes)

        def joining_pass(editor: GraphEditor, reading: Reading) -> Pass:
            return Pass(Container.ZIP, edits=[salvage.dropping_lost(editor)] if join.gap else [])

        self._run(joining_pass)
        super().request(replace(requests, salvage=False), [])
