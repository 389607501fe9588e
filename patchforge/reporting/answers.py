"""What a workflow gives back."""

from collections.abc import Sequence
from dataclasses import dataclass

from patchforge.reporting.exports import document
from patchforge.results.model import Result


@dataclass(frozen=True)
class Answer:
    """One JSON document for programs; results and a text for people; and whether the command succeeded."""

    document: object
    results: Sequence[Result] = ()
    text: str = ""
    succeeded: bool = True

    @staticmethod
    def of(results: Sequence[Result]) -> "Answer":
        """One result is the document itself."""
        documents = [document(result) for result in results]
        passed = not any(result.run.conclusion.is_trouble for result in results)
        whole = documents[0] if len(documents) == 1 else {"passed": passed, "results": documents}
        return Answer(whole, results, succeeded=passed)
