import json

import msgspec
import pytest

from patchforge.commands import requests
from patchforge.measure.arms import ComparisonFlags

CHOICE = ComparisonFlags(("a",), {"key": "caf\udce9"}, "HEAD~", {"key": "2"}, "patched", "mutation", "on-off")
BUILD = requests.BuildOptions("hip", "gfx1151", ("A=b c",), 2)


@pytest.mark.parametrize(
    ("kind", "more"),
    [
        (requests.CheckRequest, {}),
        (requests.BuildRequest, {}),
        (requests.TestRequest, {"timeout": float("inf"), "arguments": ("--", "$HOME")}),
        (requests.BenchRequest, {"guarding": requests.GuardOptions(True, 0.0, 5.0), "models": ("m",)}),
        (requests.TuneRequest, {"budget": 1.0, "leaders": 2, "apply_flags": ("-C", "/here")}),
        (requests.RunRequest, {"rounds": 4}),
    ],
)
def test_a_request_arrives_as_it_was_sent(kind, more):
    request = kind(choice=CHOICE, build=BUILD, **more)
    assert msgspec.convert(json.loads(json.dumps(msgspec.to_builtins(request))), requests.SentRequest) == request
